"""The runs' curves, on shared axes for each metric."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stoker.tasks.preview.sheet import plain_style
from stoker.tasks.report.records import RunSummary

_MOST_POINTS, _MOST_MARKED, _MOST_METRICS = 200, 12, 16


def color(number: int) -> str:
    return to_hex(matplotlib.colormaps["tab10"](number % 10))


def charts(records: Sequence[RunSummary]) -> dict[str, str]:
    """SVG by metric. Each line has the id `METRIC'S NUMBER-run-RUN'S NUMBER`, and no text is the user's."""
    names = sorted({name for record in records for name in record.curves}, key=lambda name: ("val/" not in name, name))
    with plain_style(), matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "stoker"}):
        return {name: _chart(records, name, number) for number, name in enumerate(names[:_MOST_METRICS])}


def _chart(records: Sequence[RunSummary], name: str, chart: int) -> str:
    figure = Figure((4.2, 2.7), layout="constrained")
    axes = figure.add_subplot(xlabel="step")
    for number, record in enumerate(records):
        if curve := record.curves.get(name):
            parts = np.array_split(np.array(curve), min(len(curve), _MOST_POINTS))
            steps, values = np.array([part.mean(0) for part in parts]).T
            marker = "." if len(steps) <= _MOST_MARKED else ""
            axes.plot(steps, values, color=color(number), lw=1.3, marker=marker, gid=f"chart{chart}-run-{number}")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    figure.savefig(text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]
