"""`task=preview`."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from pydantic import NonNegativeInt, PositiveInt

from stoker.app.runs import Run
from stoker.base.errors import ConfigError
from stoker.base.info import Info
from stoker.lightning.datamodule import DataModule
from stoker.loading.sampler import Job
from stoker.tasks.preview.captions import caption, contents
from stoker.tasks.preview.media import draw_media
from stoker.tasks.preview.selection import Chosen, Schedule
from stoker.tasks.preview.sheet import Panel, Sheet, plain_style, printable
from stoker.tasks.preview.tracing import Snapshot, trace

log = logging.getLogger(__name__)

_DEFAULT_COUNT = 8

Heading = tuple[str, list[str]]


class _Card(NamedTuple):
    title: str
    caption: list[str]
    snapshot: Snapshot
    heading: Heading
    """For a page that starts with this card."""


@dataclass
class Preview:
    """Draw what the model will see: some samples, one sample after each step, or the batch of a given step."""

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
        report: dict[str, list[Any]] = {"files": [], "batches": []}
        cards = self._cards(run, report["batches"])
        with plain_style():
            for first in cards:
                sheet = Sheet(*first.heading)
                for card in itertools.chain([first], cards):
                    self._draw(run.data, card, sheet)
                    if sheet.is_full:
                        break
                page = len(report["files"]) + 1
                report["files"].append("preview.png" if page == 1 else f"preview_{page}.png")
                sheet.save(run.folder / report["files"][-1])
                log.info("Wrote %s", run.folder / report["files"][-1])
        run.result["preview"] = report
        run.result["samples"] = {self.split: sum(len(batch["drawn"]) for batch in report["batches"])}
        return {}

    def _default_count(self) -> int | None:
        if self._wanted:
            return None
        return 1 if self.each_step else None if self._names_a_step else _DEFAULT_COUNT

    def _chosen(self, data: DataModule, schedule: Schedule) -> Iterator[Chosen]:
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
        return (Chosen(Job(epoch, tuple(self._wanted[start : start + width]))) for start in starts)

    def _cards(self, run: Run, batches: list[dict[str, Any]]) -> Iterator[_Card]:
        """The cards, traced a batch at a time. Each batch is added to `batches`."""
        data, schedule = run.data, Schedule(run, self.split)
        fetcher, source = data.fetcher(self.split), data.source(self.split)
        left = self.count or self._default_count()
        for chosen in self._chosen(data, schedule):
            job, _, skipped = fetcher(chosen.job)  # bad samples are replaced here as they were in training
            data.skips.add(self.split, len(source), skipped)
            rows = [row for row, index in enumerate(job.indices) if not self._wanted or index in self._wanted][:left]
            place = _place(chosen, schedule.ranks)
            batches.append(
                {"epoch": job.epoch, "step": chosen.step, "rank": chosen.rank, "indices": list(job.indices)}
                | {"names": [source.name(index) for index in job.indices], "drawn": [job.indices[row] for row in rows]}
            )
            if self._names_a_step:
                log.info("Epoch %d, %s has samples %s", job.epoch, place, ", ".join(map(str, job.indices)))
            if rows:
                batch, snapshots = trace(fetcher, job, rows, self.each_step, _device(run, self.split))
                heading = self._heading(run, job.epoch, place, batch)
                # Where a page holds several batches of one step, each card says which is its own.
                notes = [place] * (self._names_a_step and (schedule.ranks > 1 or self.step is None))
                for row in rows:
                    index, name = job.indices[row], source.name(job.indices[row])
                    title = f"Sample {index}" + f" ({name})" * (name != str(index))
                    yield from self._cards_of_row(title, notes, snapshots[row], data.info, heading)
            if left is not None and not (left := left - len(rows)) and not self._names_a_step:
                break
        if not any(batch["drawn"] for batch in batches):
            raise ConfigError(
                f"Nothing to draw: that step has none of task.samples={self._wanted}. Leave it out to see them all."
                if self._wanted and self._names_a_step
                else "Nothing to draw: each of the chosen samples is bad. task=check lists the reasons."
            )

    def _cards_of_row(
        self, title: str, notes: list[str], snapshots: list[Snapshot], info: Info, heading: Heading
    ) -> Iterator[_Card]:
        before: list[str] = []
        for snapshot in snapshots:
            phrases = caption(snapshot.sample, info.get("classes") or (), self.each_step)
            if self.each_step and snapshot.step:
                changed = [phrase for phrase in phrases if phrase not in before]
                stage = f"{snapshot.step.transform.stage} step"
                yield _Card(f"After {snapshot.step.name}", [stage, *changed], snapshot, heading)
            else:
                yield _Card(title, [*notes, *["as read"] * self.each_step, *phrases], snapshot, heading)
            before = phrases

    def _heading(self, run: Run, epoch: int, place: str, batch: dict[str, Any]) -> Heading:
        name = printable(run.config["dataset"].get("name") or type(run.data).__name__, 40)
        title = f"{name}{' (demo data)' * run.data.demo}: {self.split}" + f", epoch {epoch}" * (self.split == "train")
        if self._names_a_step:
            title += f", step {self.step}" if self.global_step is None else f", global step {self.global_step}"
        steps = printable(run.data.pipeline(self.split), 170)
        return title, [
            f"Steps in the order they run:  {steps}",
            f"The batch of {place}, as the model gets it:",
            *contents(batch, "  "),
        ]

    def _draw(self, data: DataModule, card: _Card, sheet: Sheet) -> None:
        _, sample, colors = card.snapshot
        with sheet.card(card.title, card.caption) as panel:
            titles = []

            def counted(title: str, width: float, height: float) -> Any:
                titles.append(title)
                return panel(title, width, height)

            data.source(self.split).preview(sample, data.info, counted)
            if not draw_media(sample, colors, data.info, panel) and not titles:
                _list_values(contents(sample), panel)


def _device(run: Run, split: str) -> torch.device:
    """The CPU gives the same batch as a GPU, unless a device step draws from the GPU's own generator."""
    draws = run.data.pipeline(split).drawing_globally("device")
    on_gpu = draws and run.config["trainer"]["accelerator"] != "cpu" and torch.cuda.is_available()
    return torch.device("cuda" if on_gpu else "cpu")


def _place(chosen: Chosen, ranks: int) -> str:
    if chosen.step is None:
        return "the chosen samples"
    return f"step {chosen.step}" + f", rank {chosen.rank}" * (ranks > 1)


def _list_values(lines: list[str], panel: Panel) -> None:
    axes = panel("", 3, 0.1)
    axes.set_axis_off()
    axes.text(0, 1, "\n".join(lines), family="monospace", va="top")
