"""The comparison as a Markdown table and a chart."""

import importlib.metadata
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from stoker.engine.workers import usable_cpus
from stoker.media import kernel

Rows = Sequence[dict[str, Any]]

_BEGIN, _END = "<!-- make bench writes from here -->", "<!-- to here -->"


def machine() -> str:
    listed = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", listed.read_text() if listed.exists() else "")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("torch", "av"))
    return (
        f"Measured on {usable_cpus()} cores ({named[1] if named else platform.machine()}) with "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB, Python {platform.python_version()}, {versions} "
        f"and {kernel.describe().partition(',')[0]}.\n"
    )


def put_into(page: Path, tables: str) -> None:
    before, _, rest = page.read_text().partition(_BEGIN)
    _, found, after = rest.partition(_END)
    if not found:
        raise SystemExit(f"{page} has no place for the tables. Mark it with {_BEGIN} and {_END}")
    page.write_text(f"{before}{_BEGIN}\n{tables}{_END}{after}")


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def _range(spread: dict[str, float], digits: int = 0, unit: str = "") -> str:
    median, low, high = (f"{spread[key]:,.{digits}f}" for key in ("median", "low", "high"))
    return f"{median}{unit} ({low}-{high})"


def _rate(spread: dict[str, float]) -> str:
    return _range(spread, 1 if spread["median"] < 100 else 0)


def _ratio(spread: dict[str, float]) -> str:
    return _range(spread, 2 if spread["median"] < 3 else 1, "x")


def markdown(rows: Rows) -> str:
    speed = [
        [
            row["workload"],
            _ratio(row["ratio"]) + "".join(f"; {_ratio(own)} over {name}" for name, own in row["slower_peers"].items()),
            _ratio(row["ratio_first_epoch"]),
            _ratio(row["ratio_huge_pages"]),
            f"{_rate(row['stoker']['samples_per_s'])}, {_workers(row['stoker'])}",
            f"{_rate(row['peer']['samples_per_s'])}, {row['peer']['name']}, {row['peer']['workers']} workers",
            f"{row['floor_per_core']:,.0f}",
        ]
        for row in rows
    ]
    start = [
        [
            row["workload"],
            row["files"],
            f"{row['stoker']['first_batch_s']:.2f} / {row['first_epoch_peer']['first_batch_s']:.2f}",
            " / ".join(f"{row[side]['first_epoch_samples_per_s']:,.1f}" for side in ("stoker", "first_epoch_peer")),
            " / ".join(f"{row[side]['memory_mb']:,.0f}" for side in ("stoker", "peer")),
            f"{row['cache_mb']:,.0f} MB in {row['stoker']['first_epoch_s']:.1f} s" if row["cache_mb"] else "none",
        ]
        for row in rows
    ]
    speed_header = [
        "Workload",
        "Later epochs",
        "First epoch",
        "Later, peer with huge pages",
        "Stoker, samples/s",
        "Fastest peer, samples/s",
        "Floor, one core",
    ]
    start_header = ["Stoker / peer", "Files", "First batch, s", "First epoch, samples/s", "PSS, MB", "Cache"]
    return f"{table(speed_header, speed)}\n\n{table(start_header, start)}\n"


def _workers(side: dict[str, Any]) -> str:
    return f"{side['workers']} {'workers' if side['mode'] == 'auto' else side['mode']}"


def chart(groups: Mapping[str, Rows], path: Path) -> None:
    """A panel for each kind of peer. The scale is logarithmic, so that a loss shows as plainly as a gain."""
    longest = max(map(len, groups.values()))
    figure = Figure(figsize=(5.2 * len(groups), 1.5 + 0.5 * longest), dpi=110, layout="constrained")
    panels = figure.subplots(1, len(groups), sharex=True, squeeze=False)[0]
    for axes, (kind, rows) in zip(panels, groups.items(), strict=True):
        _bars(axes, [row["ratio"] for row in rows], -0.19, "#d9622b", "Later epochs")
        _bars(axes, [row["ratio_first_epoch"] for row in rows], 0.19, "#9fb4c7", "First epoch")
        axes.set(title=kind, xscale="log", ylim=(longest - 0.4, -0.6))
        axes.set_yticks(range(len(rows)), [row["workload"] for row in rows])
        axes.axvline(1, color="#444", linewidth=1)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.use_sticky_edges = False
        axes.margins(x=0.18)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.supxlabel("Training samples per second, over the fastest peer", fontsize="medium")
    figure.savefig(path)


def _bars(axes: Axes, ratios: Sequence[dict[str, float]], offset: float, colour: str, label: str) -> None:
    places, medians = [place + offset for place in range(len(ratios))], [ratio["median"] for ratio in ratios]
    axes.barh(places, [median - 1 for median in medians], 0.36, left=1, color=colour, label=label)
    for place, median, ratio in zip(places, medians, ratios, strict=True):
        axes.plot([ratio["low"], ratio["high"]], [place, place], color="#444", linewidth=1)
        text, end = (f" {median:.1f}x", ratio["high"]) if median >= 1 else (f"{median:.2f}x ", ratio["low"])
        axes.text(end, place, text, va="center", ha="left" if median >= 1 else "right", fontsize="small")
