"""Stoker against specialists' pipelines and ordinary ones, as tables and a chart."""

import json
import logging
import shutil
import time
from pathlib import Path

from benchmarks import options, report
from benchmarks.compare import Effort, compare
from stoker.engine.workers import usable_cpus

log = logging.getLogger("benchmarks")


def main() -> None:
    workloads = [*options.RECIPES, *options.SPECIALISTS, *options.DATASETS]
    parser = options.parser("benchmarks", __doc__, workloads)
    parser.add_argument("--rounds", type=int, default=Effort.rounds, help="timed rounds for each side")
    cpus = usable_cpus()
    counts = sorted({0, max(cpus // 2, 1), cpus, cpus + max(cpus // 2, 1)})
    parser.add_argument(
        "--workers", type=int, nargs="+", help=f"the counts that each side tries: {counts}, or {cpus} with specialists"
    )
    parser.add_argument("--quick", action="store_true", help="one short try of everything, to see that it runs")
    parser.add_argument("--update", action="store_true", help="keep the last run's rows for the other workloads")
    parser.add_argument("--docs", type=Path, help="the manual's folder, which gets the chart and tables of a full run")
    chosen = parser.parse_args()
    effort = Effort(first_epochs=1, rounds=1, round_s=0.1) if chosen.quick else Effort(rounds=chosen.rounds)
    record = chosen.out / ("quick.json" if chosen.quick else "speed.json")
    measured = json.loads(record.read_text()) if chosen.update and record.exists() else {}
    for entry in options.entries(chosen):
        began = time.perf_counter()
        tried = chosen.workers or ([cpus] if chosen.quick or entry.dataset not in options.DATASETS else counts)
        measured[entry.dataset] = compare(entry, effort, tried)
        record.write_text(json.dumps(measured, indent=2))
        log.info("%s took %.0f s", entry.dataset, time.perf_counter() - began)
    kinds = {
        "One changed line": options.RECIPES,
        "Specialists": options.SPECIALISTS,
        "Ordinary peers": options.DATASETS,
    }
    groups = {kind: [row for name in names for row in measured.get(name, [])] for kind, names in kinds.items()}
    groups = {kind: rows for kind, rows in groups.items() if rows}
    tables = "\n".join([report.machine(), *(f"### {kind}\n\n{report.markdown(rows)}" for kind, rows in groups.items())])
    record.with_suffix(".md").write_text(tables)
    report.chart(groups, record.with_suffix(".png"))
    print(tables, f"The tables and the chart are in {chosen.out}", sep="\n")
    if chosen.docs and not chosen.quick and measured.keys() >= set(workloads):
        shutil.copyfile(record.with_suffix(".png"), chosen.docs / "speed.png")
        report.put_into(chosen.docs / "performance.md", tables)
        print(f"and in {chosen.docs}")


if __name__ == "__main__":
    main()
