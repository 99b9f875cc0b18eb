"""The comparison as a Markdown table and a chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Rows = Sequence[dict[str, Any]]


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def _range(spread: dict[str, float], digits: int = 0, unit: str = "") -> str:
    median, low, high = (f"{spread[key]:,.{digits}f}" for key in ("median", "low", "high"))
    return f"{median}{unit} ({low}-{high})"


def markdown(rows: Rows) -> str:
    speed = [
        [
            row["workload"],
            _range(row["ratio"], 1, "x")
            + "".join(f"; {_range(ratio, 1, 'x')} over {name}" for name, ratio in row["slower_peers"].items()),
            _range(row["ratio_huge_pages"], 1, "x"),
            f"{_range(row['stoker']['samples_per_s'])}, {row['stoker']['workers']} {row['stoker']['mode']}",
            f"{_range(row['peer']['samples_per_s'])}, {row['peer']['name']}, {row['peer']['workers']} workers",
            f"{row['floor_per_core']:,.0f}",
        ]
        for row in rows
    ]
    start = [
        [
            row["workload"],
            row["files"],
            *(
                " / ".join(f"{row[side][key]:,.{digits}f}" for side in ("stoker", "peer"))
                for key, digits in (("first_batch_s", 2), ("first_epoch_samples_per_s", 0), ("memory_mb", 0))
            ),
            f"{row['cache_mb']:,.0f} MB in {row['stoker']['first_epoch_s']:.1f} s" if row["cache_mb"] else "none",
        ]
        for row in rows
    ]
    speed_header = [
        "Workload",
        "Ratio",
        "Peer with huge pages",
        "Stoker, samples/s",
        "Fastest peer, samples/s",
        "Floor, one core",
    ]
    start_header = ["Stoker / peer", "Files", "First batch, s", "First epoch, samples/s", "PSS, MB", "Decoded cache"]
    return f"{table(speed_header, speed)}\n\n{table(start_header, start)}\n"


def chart(rows: Rows, path: Path) -> None:
    figure = Figure(figsize=(7, 0.9 + 0.38 * len(rows)), dpi=120, layout="constrained")
    axes = figure.subplots()
    ratios = [row["ratio"] for row in rows]
    medians = [ratio["median"] for ratio in ratios]
    spans = [[r["median"] - r["low"] for r in ratios], [r["high"] - r["median"] for r in ratios]]
    bars = axes.barh([row["workload"] for row in rows], medians, 0.6, xerr=spans, color="#d9622b", ecolor="#444")
    axes.bar_label(bars, [f"{median:.1f}x" for median in medians], padding=5)
    axes.axvline(1, color="#444", linewidth=1, linestyle="--")
    axes.set_xlabel("Training samples per second, over the fastest hand-written DataLoader (dashed)")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
