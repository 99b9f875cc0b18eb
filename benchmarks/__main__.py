"""Stoker against hand-written pipelines, as a table and a chart."""

import json

from benchmarks import options, report
from benchmarks.compare import compare
from stoker.loading.workers import usable_cpus


def main() -> None:
    parser = options.parser("benchmarks", __doc__)
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds for each side")
    cpus = usable_cpus()
    counts = sorted({0, max(cpus // 2, 1), cpus, cpus + max(cpus // 2, 1)})
    parser.add_argument("--workers", type=int, nargs="+", default=counts, help="the worker counts that each side tries")
    chosen = parser.parse_args()
    rows = [row for entry in options.entries(chosen) for row in compare(entry, chosen.rounds, chosen.workers)]
    (chosen.out / "speed.json").write_text(json.dumps(rows, indent=2))
    (chosen.out / "speed.md").write_text(report.markdown(rows))
    report.chart(rows, chosen.out / "speed.png")
    print(report.markdown(rows), f"The table and the chart are in {chosen.out}", sep="\n")


if __name__ == "__main__":
    main()
