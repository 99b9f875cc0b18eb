"""What `task=bench` found, as tables and as a chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from stoker.tasks.bench.profile import Part
from stoker.tasks.bench.tuning import Trial
from stoker.tasks.preview.sheet import GREY, plain_style, printable, save

_KINDS = {
    "source": ("reading and decoding", "#0072b2"),
    "sample": ("sample step", "#56b4e9"),
    "collate": ("collating", "#e69f00"),
    "batch": ("batch step", "#009e73"),
    "transfer": ("transfer", "#999999"),
    "device": ("device step", "#cc79a7"),
}
_ROW_INCHES = 0.28


def parts_table(parts: Sequence[Part]) -> str:
    rows = [(part.name, f"{part.ms:.4f}", f"{part.share:.1%}", part.note) for part in parts]
    total = "total", f"{sum(part.ms for part in parts):.4f}", "100.0%", ""
    return _table([("part", "ms/sample", "share", ""), *rows, total])


def trials_table(trials: Sequence[Trial]) -> str:
    rows = [
        (t.label, f"{t.samples_per_s:,.1f}", f"{t.samples_per_s / trials[0].samples_per_s:.2f}x", "") for t in trials
    ]
    return _table([("workers", "samples/s", "gain", ""), (*rows[0][:3], "as configured"), *rows[1:]])


def _table(rows: Sequence[tuple[str, str, str, str]]) -> str:
    first, second, third = (max(len(row[column]) for row in rows) for column in range(3))
    return "\n".join(f"  {a:<{first}}  {b:>{second}}  {c:>{third}}  {note}".rstrip() for a, b, c, note in rows)


def draw_chart(path: Path, title: str, parts: Sequence[Part], rates: Mapping[str, Mapping[str, float]]) -> None:
    """The parts' times, and below them a chart for each titled group of `rates`, in samples a second."""
    heights = [_ROW_INCHES * len(rows) + 0.2 for rows in (parts, *rates.values())]
    with plain_style():
        figure = Figure((10, sum(heights) + 0.9 * len(heights) + 0.7), dpi=100)
        figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.1)
        figure.suptitle(printable(title, 110), x=0.01, ha="left", size=13, weight="bold")
        first, *others = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        texts = [f"{_short(part.ms)} ms, {part.share:.0%}" + f"  ({part.note})" * bool(part.note) for part in parts]
        _bars(first, {part.name: part.ms for part in parts}, texts, [_KINDS[part.kind][1] for part in parts], 1.8)
        first.set_title(f"One worker takes {_short(sum(part.ms for part in parts))} ms for a sample", size=11)
        first.set_xlabel("milliseconds for each sample")
        present = [_KINDS[kind] for kind in dict.fromkeys(part.kind for part in parts)]
        handles = [Patch(color=color, label=label) for label, color in present]
        first.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1.07), ncols=6, frameon=False, fontsize=8)
        for axes, (heading, group) in zip(others, rates.items(), strict=True):
            colors = ["#0072b2" if rate == max(group.values()) else "#9ecae1" for rate in group.values()]
            _bars(axes, group, [f"{rate:,.1f}" for rate in group.values()], colors, 1.15)
            axes.set_title(heading, size=11)
            axes.set_xlabel("samples a second")
        save(figure, path)


def _short(ms: float) -> str:
    return f"{ms:.0f}" if ms >= 100 else f"{ms:.3g}" if ms >= 0.1 else f"{ms:.4f}"


def _bars(axes: Axes, values: Mapping[str, float], texts: Sequence[str], colors: Sequence[str], room: float) -> None:
    bars = axes.barh(range(len(values)), list(values.values()), color=colors)
    axes.bar_label(bars, texts, padding=4, size=8, color=GREY)
    axes.set_yticks(range(len(values)), [printable(name, 30) for name in values], size=9)
    axes.set(xlim=(0, max(values.values()) * room), ylim=(len(values) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
