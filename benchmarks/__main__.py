"""`python -m benchmarks`: Stoker against hand-written pipelines, as a table and a chart."""

import argparse
import json
import logging
from pathlib import Path

from benchmarks import report
from benchmarks.compare import compare
from benchmarks.contender import STOKER, Entry

DATASETS = ("ucf101", "sequential", "visdial", "siftflow", "detection")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=DATASETS, default=DATASETS, help="the data sets to measure")
    for dataset in DATASETS:
        parser.add_argument(f"--{dataset}", type=Path, metavar="ROOT", help="your data; generated if not given")
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds for each side")
    parser.add_argument("--device", default="cpu", help="where both sides deliver their batches")
    parser.add_argument("--out", type=Path, default=Path("outputs/benchmarks"), help="for results and generated data")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    out, rows = options.out.absolute(), []
    for dataset in options.only:
        data = getattr(options, dataset)
        (out / "scratch" / dataset).mkdir(parents=True, exist_ok=True)
        entry = Entry(dataset, out / "scratch", data and data.expanduser().absolute(), STOKER, 0, device=options.device)
        rows += compare(entry, options.rounds)
    (out / "speed.json").write_text(json.dumps(rows, indent=2))
    (out / "speed.md").write_text(report.markdown(rows))
    report.chart(rows, out / "speed.png")
    print(report.markdown(rows), f"The table and the chart are in {out}", sep="\n")


if __name__ == "__main__":
    main()
