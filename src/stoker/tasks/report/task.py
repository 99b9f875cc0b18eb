"""One page for one run, several, or a sweep."""

import logging
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from plotly.offline import get_plotlyjs
from pydantic import NonNegativeInt, PositiveInt

from stoker.app import run_folder
from stoker.app.runs import Run
from stoker.app.trained import load_run
from stoker.base.errors import ConfigError, StokerError
from stoker.config.overrides import quote
from stoker.config.secrets import without_secrets
from stoker.lightning.trainer import choose_device
from stoker.storage import write_csv, writing
from stoker.tasks.report.details import Details, examine
from stoker.tasks.report.records import RunSummary, read_records

log = logging.getLogger(__name__)

_MOST_POINTS = 200


@dataclass
class Report:
    """Write `report.html`: the runs' scores, settings and curves, and the mistakes of the best.

    Args:
        runs: Folders of runs, of sweeps or of many runs. By default that of `resume`, or else `outputs`.
        details: For how many of the best runs to score each class and draw the mistakes.
        mistakes: The most to draw for each of those.
        max_samples: The most samples to evaluate for that, evenly spaced.
    """

    runs: str | list[str] | None = None
    details: NonNegativeInt = 3
    mistakes: NonNegativeInt = 12
    max_samples: PositiveInt = 5000

    def __call__(self, run: Run) -> dict[str, float]:
        given = [self.runs] if isinstance(self.runs, str) else self.runs or [run.config["resume"] or "outputs"]
        if not (records := read_records(Path(folder).expanduser() for folder in given)):
            raise ConfigError(f"task.runs: {', '.join(given)} holds only reports.")
        known = [record.settings for record in records if record.settings]
        varied = [key for key in _commonest_first(known) if len({repr(own.get(key)) for own in known}) > 1]
        scores = _commonest_first(record.scores for record in records)
        ranked = enumerate(_best_first(records))
        details = {own.name: self._details(run, own) if place < self.details else None for place, own in ranked}
        loader = jinja2.FileSystemLoader(Path(__file__).parent / "page")
        environment = jinja2.Environment(
            loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.globals.update(averaged=_averaged, plotly=get_plotlyjs, shell_word=_shell_word)
        metrics = _commonest_first(record.curves for record in records)
        template = environment.get_template("report.html")
        page = template.render(records=records, settings=varied, scores=scores, metrics=metrics, details=details)
        run_folder.write_text(path := run.folder / "report.html", page)
        rows = ([own.name, own.status, *map(own.scores.get, scores), *map(own.settings.get, varied)] for own in records)
        with writing(table := run.folder / "runs.csv"):
            write_csv(table, ["run", "status", *scores, *varied], rows)
        log.info("Open %s", path.as_uri())
        return {"runs": len(records)}

    def _details(self, run: Run, record: RunSummary) -> Details | str:
        """Or why there are none: a run's data or plugin may be gone."""
        log.info("Looking at the mistakes of run %s", record.name)
        allowed = [f"trust={run.config['trust']}"]
        if run.config["plugins"]:
            allowed.append(f"plugins=[{','.join(map(quote, run.config['plugins']))}]")
        try:
            trained = load_run(record.folder, *allowed, device=choose_device(run.config["trainer"]))
            with closing(trained.data):
                return examine(trained, self.mistakes, self.max_samples)
        except StokerError as error:
            log.warning("The report has no mistakes of %s: %s", record.name, error)
            return without_secrets(str(error))


def _averaged(curve: Sequence[tuple[float, float]]) -> list[tuple[int, float]]:
    """Cut down to what a chart can show."""
    means = (part.mean(0) for part in np.array_split(np.array(curve), min(len(curve), _MOST_POINTS)))
    return [(round(step), float(f"{value:.7g}")) for step, value in means]


def _shell_word(path: str) -> str:
    return shlex.quote(quote(path))


def _commonest_first(groups: Iterable[Iterable[str]]) -> list[str]:
    return [name for name, _ in Counter(name for group in groups for name in group).most_common()]


def _best_first(records: Sequence[RunSummary]) -> list[RunSummary]:
    """The best of each data set, then the second best of each, and so on."""
    places: Counter[str] = Counter()
    ranked = []
    for record in sorted(records, key=lambda own: -own.signed_best):
        if run_folder.latest_checkpoint(record.folder):
            places[data := repr((record.settings.get("dataset.name"), record.settings.get("dataset.root")))] += 1
            ranked.append((places[data], record))
    return [record for _, record in sorted(ranked, key=lambda entry: entry[0])]
