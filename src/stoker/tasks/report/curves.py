"""The runs' curves: read from their logs, and cut down to what a chart can show."""

import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stoker.lightning.csv_logger import parsed_rows
from stoker.storage import read_text

Curve = list[tuple[float, float]]
"""Steps, each with its value."""

_MOST_POINTS = 200


def logged_values(logs: Path) -> Iterator[tuple[str, float, float]]:
    """Each name, step and value. Earlier releases gave TensorBoard no `metrics.csv`, so that may begin at a resume."""
    rows = parsed_rows(read_text(table)) if (table := logs / "metrics.csv").exists() else []
    if any(logs.glob("*tfevents*")) and importlib.util.find_spec("tensorboard"):
        reader = importlib.import_module("tensorboard.backend.event_processing.event_accumulator")
        events = reader.EventAccumulator(str(logs), {"scalars": 0}).Reload()
        first = rows[0]["step"] if rows else np.inf
        for name in events.Tags()["scalars"]:
            yield from ((name, event.step, event.value) for event in events.Scalars(name) if event.step < first)
    for row in rows:
        yield from ((name, row["step"], value) for name, value in row.items() if isinstance(value, int | float))


def averaged(curve: Curve) -> Sequence[tuple[int, float]]:
    means = (part.mean(0) for part in np.array_split(np.array(curve), min(len(curve), _MOST_POINTS)))
    return [(round(step), float(f"{value:.7g}")) for step, value in means]
