"""The table that a sweep ends with, on the terminal and in `summary.csv`."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stoker.app.sweep.folder import SweepFolder
from stoker.app.sweep.job import OUTPUT, Outcome, outcome
from stoker.config.overrides import key_of, parse
from stoker.storage import write_csv, writing

SUMMARY = "summary.csv"
_FOLD = "dataset.fold"
_UNLIMITED = 100_000

_ByJob = Sequence[Mapping[str, Any]]


def report(folder: SweepFolder) -> list[Outcome]:
    """Show and save the table, and return how each job ended."""
    if not (jobs := folder.jobs()):
        return []
    outcomes = [outcome(job.folder) for job in jobs]
    settings = [{key_of(override): _value(override) for override in job.overrides} for job in jobs]
    scores = [_scores(ended.result) for ended in outcomes]
    varied = [key for key in _columns(settings) if len({repr(own.get(key)) for own in settings}) > 1]
    metrics = _columns(scores)
    header = ["job", *varied, "status", *metrics]
    cells = [
        [job.name, *map(chosen.get, varied), ended.status, *map(scored.get, metrics), ended.error]
        for job, chosen, ended, scored in zip(jobs, settings, outcomes, scores, strict=True)
    ]
    cells += _over_folds(settings, scores, varied) if _FOLD in varied else ()
    _show(header, cells, least=len(varied) + 3)
    for job, ended in zip(jobs, outcomes, strict=True):
        if ended.error:
            print(f"Job {job.name} failed: {ended.error}\n  Its output is in {job.folder / OUTPUT}")
    with writing(path := folder.path / SUMMARY):
        write_csv(path, [*header, "error"], cells)
    print(f"The table is in {path}", flush=True)
    return outcomes


def _over_folds(settings: _ByJob, scores: _ByJob, varied: Sequence[str]) -> Iterator[list[Any]]:
    """The mean and the sample standard deviation of jobs that differ only in their fold. Each needs all its folds."""
    groups = defaultdict(list)
    for chosen, scored in zip(settings, scores, strict=True):
        groups[tuple(None if key == _FOLD else chosen.get(key) for key in varied)].append(scored)
    for shared, folds in groups.items():
        columns: list[list[Any]] = [[own.get(name) for own in folds] for name in _columns(scores)]
        status = f"{sum(map(bool, folds))} of {len(folds)} folds"
        for title, combine in (("mean", statistics.fmean), ("std", statistics.stdev)) if len(folds) > 1 else ():
            yield [title, *shared, status, *(None if None in own else combine(own) for own in columns), ""]


def _scores(result: Mapping[str, Any]) -> dict[str, float | None]:
    best = {f"best {monitor['name']}": monitor["best"]} if (monitor := result.get("monitor")) else {}
    return {**best, **result.get("metrics", {})}


def _value(override: str) -> object:
    """Numbers stay numbers, so that a negative one is not guarded like text."""
    value = parse(override).value()
    return value if type(value) in (int, float, str) else override.partition("=")[2]


def _columns(rows: _ByJob) -> list[str]:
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
