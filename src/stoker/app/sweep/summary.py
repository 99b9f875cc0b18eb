"""The table that a sweep ends with, on the terminal and in `summary.csv`."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stoker.app.sweep.folder import Job, SweepFolder
from stoker.app.sweep.job import OUTPUT, outcome
from stoker.config.overrides import key_of, parse
from stoker.storage import write_csv, writing

SUMMARY = "summary.csv"
_FOLD = "dataset.fold"
_UNLIMITED = 100_000


class Row(NamedTuple):
    job: Job
    settings: dict[str, object]
    status: str
    metrics: dict[str, float | None]
    error: str


def report(folder: SweepFolder) -> list[Row]:
    rows = [_row(job) for job in folder.jobs()]
    if not rows:
        return rows
    keys = _columns([row.settings for row in rows])
    varied = [key for key in keys if len({repr(row.settings.get(key)) for row in rows}) > 1]
    metrics = _columns([row.metrics for row in rows])
    header = ["job", *varied, "status", *metrics]
    cells = [[row.job.name, *map(row.settings.get, varied), row.status, *map(row.metrics.get, metrics)] for row in rows]
    cells += _over_folds(rows, varied, metrics) if _FOLD in varied else ()
    _show(header, cells, least=len(varied) + 3)
    for row in rows:
        if row.error:
            print(f"Job {row.job.name} failed: {row.error}\n  Its output is in {row.job.folder / OUTPUT}")
    path, errors = folder.path / SUMMARY, [row.error for row in rows] + [""] * (len(cells) - len(rows))
    with writing(path):
        write_csv(path, [*header, "error"], ([*line, error] for line, error in zip(cells, errors, strict=True)))
    print(f"The table is in {path}", flush=True)
    return rows


def _over_folds(rows: Sequence[Row], varied: Sequence[str], metrics: Sequence[str]) -> Iterator[list[object]]:
    """The mean and the sample standard deviation of jobs that differ only in their fold. Each needs all its folds."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(None if key == _FOLD else row.settings.get(key) for key in varied)].append(row.metrics)
    for settings, folds in groups.items():
        columns = [[value for own in folds if (value := own.get(name)) is not None] for name in metrics]
        status = f"{sum(map(bool, folds))} of {len(folds)} folds"
        for title, combine in (("mean", statistics.fmean), ("std", statistics.stdev)) if len(folds) > 1 else ():
            yield [title, *settings, status, *(combine(own) if len(own) == len(folds) else None for own in columns)]


def _row(job: Job) -> Row:
    status, error, result = outcome(job.folder)
    metrics = dict(result.get("metrics", {}))
    if monitor := result.get("monitor"):
        metrics = {f"best {monitor['name']}": monitor["best"], **metrics}
    return Row(job, {key_of(override): _value(override) for override in job.overrides}, status, metrics, error)


def _value(override: str) -> object:
    """Numbers stay numbers, so that a negative one is not guarded like text."""
    value = parse(override).value()
    return value if type(value) in (int, float, str) else override.partition("=")[2]


def _columns(rows: Sequence[Mapping[str, object]]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _show(header: Sequence[str], cells: Sequence[Sequence[object]], least: int) -> None:
    """On a terminal, with as many of the metrics as fit."""
    unlimited = Console(width=_UNLIMITED)
    console = Console() if unlimited.is_terminal else unlimited
    count = len(header)
    while count > least and unlimited.measure(_table(header[:count], cells)).maximum > console.width:
        count -= 1
    console.print(_table(header[:count], cells))
    if count < len(header):
        print(f"{len(header) - count} more metrics are in {SUMMARY}.")


def _table(header: Sequence[str], cells: Sequence[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for line in cells:
        table.add_row(*map(_text, line[: len(header)]))
    return table


def _text(cell: object) -> Text:
    """As `Text`, in which brackets are not markup."""
    return Text(f"{cell:.6g}" if isinstance(cell, float) else "" if cell is None else str(cell))
