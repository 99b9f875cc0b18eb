"""Stoker against specialists' pipelines and ordinary ones, as tables and a chart."""

import json

from benchmarks import options, report
from benchmarks.compare import compare
from stoker.loading.workers import usable_cpus


def main() -> None:
    workloads = [*options.SPECIALISTS, *options.DATASETS]
    parser = options.parser("benchmarks", __doc__, workloads)
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds for each side; three where they are long")
    cpus = usable_cpus()
    counts = sorted({0, max(cpus // 2, 1), cpus, cpus + max(cpus // 2, 1)})
    parser.add_argument(
        "--workers", type=int, nargs="+", help=f"the counts that each side tries: {counts}, or {cpus} with specialists"
    )
    parser.add_argument("--update", action="store_true", help="keep the last run's rows for the other workloads")
    chosen = parser.parse_args()
    record = chosen.out / "speed.json"
    measured = json.loads(record.read_text()) if chosen.update else {}
    for entry in options.entries(chosen):
        tried = chosen.workers or ([cpus] if entry.dataset in options.SPECIALISTS else counts)
        measured[entry.dataset] = compare(entry, chosen.rounds, tried)
        record.write_text(json.dumps(measured, indent=2))
    kinds = {"Specialists": options.SPECIALISTS, "Ordinary peers": options.DATASETS}
    groups = {kind: [row for name in names for row in measured.get(name, [])] for kind, names in kinds.items()}
    groups = {kind: rows for kind, rows in groups.items() if rows}
    tables = "\n".join(f"### {kind}\n\n{report.markdown(rows)}" for kind, rows in groups.items())
    (chosen.out / "speed.md").write_text(tables)
    report.chart(groups, chosen.out / "speed.png")
    print(tables, f"The tables and the chart are in {chosen.out}", sep="\n")


if __name__ == "__main__":
    main()
