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
from stoker.tasks.preview.sheet import Sheet, plain_style, printable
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
        sheet = Sheet(run.folder)
        with plain_style():
            batches = self._draw_batches(run, sheet)
            if not (drawn := sum(len(batch["drawn"]) for batch in batches)):
                raise ConfigError(
                    f"Nothing to draw: that step has none of task.samples={self._wanted}. Leave it out to see them all."
                    if self._wanted and self._names_a_step
                    else "Nothing to draw: each of the chosen samples is bad. task=check lists the reasons."
                )
            sheet.save_page()
        run.result |= {"preview": {"files": sheet.files, "batches": batches}, "samples": {self.split: drawn}}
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

    def _draw_batches(self, run: Run, sheet: Sheet) -> list[dict[str, Any]]:
        """Draw the chosen samples a batch at a time, and return each batch's entry for `result.json`."""
        schedule, data = Schedule(run, self.split, self._names_a_step), run.data
        fetcher, source = data.fetcher(self.split), data.source(self.split)
        usual = 1 if self.each_step else None if self._names_a_step else _DEFAULT_COUNT
        left = self.count or (None if self._wanted else usual)
        batches = []
        for chosen in self._chosen(data, schedule):
            job, _, skipped, _ = fetcher(chosen.job)  # bad samples are replaced here as they were in training
            data.skips.add(self.split, len(source), skipped)
            rows = [row for row, index in enumerate(job.indices) if not self._wanted or index in self._wanted][:left]
            place = f"step {chosen.step}" + f", rank {chosen.rank}" * (schedule.ranks > 1)
            place = "the chosen samples" if chosen.step is None else place
            if self._names_a_step:
                log.info("Epoch %d, %s has samples %s", job.epoch, place, ", ".join(map(str, job.indices)))
            if rows:
                batch, snapshots = trace(fetcher, job, rows, _device(run, self.split))
                sheet.headline = self._headline(run, job.epoch, place, batch)
                for row in rows:
                    self._draw_sample(data, sheet, job.indices[row], place, snapshots[row])
            names, drawn = list(map(source.name, job.indices)), [job.indices[row] for row in rows]
            entry = {"epoch": job.epoch, "step": chosen.step, "rank": chosen.rank, "indices": list(job.indices)}
            batches.append(entry | {"names": names, "drawn": drawn})
            if left is not None and not (left := left - len(rows)) and not self._names_a_step:
                break
        return batches

    def _draw_sample(self, data: DataModule, sheet: Sheet, index: int, place: str, snapshots: list[Snapshot]) -> None:
        """A card for its last snapshot, or with `each_step` for each."""
        source = data.source(self.split)
        title = f"Sample {index}" + f" ({source.name(index)})" * (source.name(index) != str(index))
        before: list[str] = []
        for step, sample, colors in snapshots if self.each_step else snapshots[-1:]:
            phrases = caption(sample, data.info.get("classes") or (), self.each_step)
            notes = [place] * self._names_a_step + ["as read"] * self.each_step
            if self.each_step and step:
                title, notes = f"After {step.name}", [f"{step.transform.stage} step"]
            with sheet.card(title, notes + [phrase for phrase in phrases if phrase not in before]) as panels:
                source.preview(sample, data.info, sheet.panel)
                draw_media(sample, colors, data.info, sheet.panel)
                if not panels:
                    axes = sheet.panel("", 3, 0.1)
                    axes.set_axis_off()
                    axes.text(0, 1, "\n".join(contents(sample)), family="monospace", va="top")
            before = phrases

    def _headline(self, run: Run, epoch: int, place: str, batch: dict[str, Any]) -> tuple[str, str]:
        name = printable(run.config["dataset"].get("name") or type(run.data).__name__, 40)
        title = f"{name}{' (demo data)' * run.data.demo}: {self.split}" + f", epoch {epoch}" * (self.split == "train")
        if self._names_a_step:
            title += f", step {self.step}" if self.global_step is None else f", global step {self.global_step}"
        steps = f"Steps in the order they run:  {printable(run.data.pipeline(self.split), 170)}"
        return title, "\n".join([steps, f"The batch of {place}, as the model gets it:", *contents(batch, "  ")])


def _device(run: Run, split: str) -> torch.device:
    """The CPU gives the same batch as a GPU, unless a device step draws from the GPU's own generator."""
    draws = run.data.pipeline(split).drawing_globally("device")
    on_gpu = draws and run.config["trainer"]["accelerator"] != "cpu" and torch.cuda.is_available()
    return torch.device("cuda" if on_gpu else "cpu")
