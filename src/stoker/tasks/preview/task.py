"""`task=preview`."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveInt

from stoker.app.runs import Run
from stoker.base.errors import ConfigError
from stoker.engine.sampler import Job
from stoker.lightning.datamodule import DataModule
from stoker.tasks.preview.captions import caption, contents
from stoker.tasks.preview.media import draw_media
from stoker.tasks.preview.selection import Schedule, ScheduledBatch
from stoker.tasks.preview.sheet import Sheet, plain_style, printable, save
from stoker.tasks.preview.tracing import Snapshot, trace

log = logging.getLogger(__name__)

_DEFAULT_COUNT = 8


@dataclass
class Preview:
    """Draw what the model will see: some samples, one sample after each step, or the batch of a given step.

    Args:
        split: The split to draw from.
        epoch: The epoch whose order and augmentation are shown.
        step: Draw this batch of the epoch, counted from 0, on every rank.
        global_step: Or draw the batches of this step, as `logs/metrics.csv` counts it.
        samples: Or draw these samples, by number. With a step, only these of its batch.
        count: The most samples to draw.
        each_step: Draw each sample as it was read, and again after each step.
    """

    split: Literal["train", "val", "test"] = "train"
    epoch: NonNegativeInt | None = None
    step: NonNegativeInt | None = None
    global_step: NonNegativeInt | None = None
    samples: NonNegativeInt | list[NonNegativeInt] | None = None
    count: PositiveInt | None = None
    each_step: bool = False

    def __post_init__(self) -> None:
        if self.global_step is not None and (self.epoch, self.step) != (None, None):
            raise ValueError("global_step fixes the epoch and the step, so give either it, or epoch and step")
        if self.split != "train" and (self.global_step is not None or self.epoch):
            raise ValueError(f"the {self.split} split is the same in every epoch, so choose its batch with step alone")
        self._wanted = [self.samples] if isinstance(self.samples, int) else self.samples or []
        self._names_a_step = self.step is not None or self.global_step is not None

    def __call__(self, run: Run) -> dict[str, float]:
        report = run.result["preview"] = {"files": [], "batches": []}
        sheet = None
        with plain_style():
            for headline, title, phrases, snapshot in self._cards(run, report["batches"]):
                if sheet is None or sheet.is_full:
                    _save(run, sheet)
                    (sheet := Sheet()).headline(*headline)
                _draw(run.data, self.split, sheet, title, phrases, snapshot)
            _save(run, sheet)
        run.result["samples"] = {self.split: sum(len(batch["drawn"]) for batch in report["batches"])}
        return {}

    def _chosen(self, data: DataModule, schedule: Schedule) -> Iterator[ScheduledBatch]:
        epoch = self.epoch or 0
        if self.global_step is not None:
            return schedule.at_global_step(self.global_step)
        if self.step is not None:
            return schedule.at(epoch, range(self.step, self.step + 1))
        if not self._wanted:
            return schedule.at(epoch, range(schedule.length))
        if max(self._wanted) >= (size := len(data.source(self.split))):
            raise ConfigError(f"task.samples: got {max(self._wanted)}; the {self.split} split has 0 to {size - 1}.")
        width = data.settings.batch_size
        starts = range(0, len(self._wanted), width)
        return (ScheduledBatch(Job(epoch, tuple(self._wanted[start : start + width]))) for start in starts)

    def _cards(self, run: Run, batches: list[dict[str, Any]]) -> Iterator[tuple[Any, str, list[str], Snapshot]]:
        """Each card's title, caption and sample, after the headline for a page that starts with it.

        They are traced a batch at a time, and each batch is added to `batches`.
        """
        schedule, data = Schedule(run, self.split, self._names_a_step), run.data
        fetcher, source = data.fetcher(self.split), data.source(self.split)
        usual = 1 if self.each_step else None if self._names_a_step else _DEFAULT_COUNT
        left = self.count or (None if self._wanted else usual)
        for chosen in self._chosen(data, schedule):
            job, _, skipped, _ = fetcher(chosen.job)  # bad samples are replaced here as they were in training
            data.skips.add(self.split, len(source), skipped)
            rows = [row for row, index in enumerate(job.indices) if not self._wanted or index in self._wanted][:left]
            place = f"step {chosen.step}" + f", rank {chosen.rank}" * (schedule.ranks > 1)
            place = "the chosen samples" if chosen.step is None else place
            batches.append(
                {"epoch": job.epoch, "step": chosen.step, "rank": chosen.rank, "indices": list(job.indices)}
                | {"names": [source.name(index) for index in job.indices], "drawn": [job.indices[row] for row in rows]}
            )
            if self._names_a_step:
                log.info("Epoch %d, %s has samples %s", job.epoch, place, ", ".join(map(str, job.indices)))
            if rows:
                batch, snapshots = trace(fetcher, job, rows, _device(run, self.split))
                headline = self._headline(run, job.epoch, place, batch)
                for row in rows:
                    index, name = job.indices[row], source.name(job.indices[row])
                    title = f"Sample {index}" + f" ({name})" * (name != str(index))
                    for card in self._row_cards(title, [place] * self._names_a_step, snapshots[row], data):
                        yield headline, *card
            if left is not None and not (left := left - len(rows)) and not self._names_a_step:
                break
        if not any(batch["drawn"] for batch in batches):
            raise ConfigError(
                f"Nothing to draw: that step has none of task.samples={self._wanted}. Leave it out to see them all."
                if self._wanted and self._names_a_step
                else "Nothing to draw: each of the chosen samples is bad. task=check lists the reasons."
            )

    def _row_cards(
        self, title: str, notes: list[str], snapshots: list[Snapshot], data: DataModule
    ) -> Iterator[tuple[str, list[str], Snapshot]]:
        before: list[str] = []
        for snapshot in snapshots if self.each_step else snapshots[-1:]:
            phrases = caption(snapshot.sample, data.info.get("classes") or (), self.each_step)
            if self.each_step and (step := snapshot.step):
                changed = [phrase for phrase in phrases if phrase not in before]
                yield f"After {step.name}", [f"{step.transform.stage} step", *changed], snapshot
            else:
                yield title, [*notes, *["as read"] * self.each_step, *phrases], snapshot
            before = phrases

    def _headline(self, run: Run, epoch: int, place: str, batch: dict[str, Any]) -> tuple[str, list[str]]:
        name = printable(run.config["dataset"].get("name") or type(run.data).__name__, 40)
        title = f"{name}{' (demo data)' * run.data.demo}: {self.split}" + f", epoch {epoch}" * (self.split == "train")
        if self._names_a_step:
            title += f", step {self.step}" if self.global_step is None else f", global step {self.global_step}"
        steps = f"Steps in the order they run:  {printable(run.data.pipeline(self.split), 170)}"
        return title, [steps, f"The batch of {place}, as the model gets it:", *contents(batch, "  ")]


def _draw(data: DataModule, split: str, sheet: Sheet, title: str, phrases: list[str], snapshot: Snapshot) -> None:
    with sheet.card(title, phrases) as panels:
        data.source(split).preview(snapshot.sample, data.info, sheet.panel)
        draw_media(snapshot.sample, snapshot.colors, data.info, sheet.panel)
        if not panels:
            axes = sheet.panel("", 3, 0.1)
            axes.set_axis_off()
            axes.text(0, 1, "\n".join(contents(snapshot.sample)), family="monospace", va="top")


def _save(run: Run, sheet: Sheet | None) -> None:
    if sheet:
        files = run.result["preview"]["files"]
        files.append(f"preview_{len(files) + 1}.png" if files else "preview.png")
        save(sheet.figure, run.folder / files[-1], sheet.area)
        log.info("Wrote %s", run.folder / files[-1])


def _device(run: Run, split: str) -> torch.device:
    """The CPU gives the same batch as a GPU, unless a device step draws from the GPU's own generator."""
    draws = run.data.pipeline(split).drawing_globally("device")
    on_gpu = draws and run.config["trainer"]["accelerator"] != "cpu" and torch.cuda.is_available()
    return torch.device("cuda" if on_gpu else "cpu")
