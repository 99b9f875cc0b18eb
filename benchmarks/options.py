"""The command line that the benchmarks share."""

import argparse
import logging
from pathlib import Path

from benchmarks.contender import STOKER, Entry

DATASETS = ("ucf101", "sequential", "visdial", "siftflow", "detection")


def parser(module: str, description: str | None) -> argparse.ArgumentParser:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    made = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    made.add_argument("--only", nargs="+", choices=DATASETS, default=DATASETS, help="the data sets to measure")
    for dataset in DATASETS:
        made.add_argument(f"--{dataset}", type=_path, metavar="ROOT", help="your data; generated if not given")
    made.add_argument("--device", default="cpu", help="where batches are delivered")
    made.add_argument("--out", type=_path, default=_path("outputs/benchmarks"), help="for results and generated data")
    return made


def entries(options: argparse.Namespace) -> list[Entry]:
    scratch = options.out / "scratch"
    for dataset in options.only:
        (scratch / dataset).mkdir(parents=True, exist_ok=True)
    return [Entry(name, scratch, getattr(options, name), STOKER, 0, device=options.device) for name in options.only]


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()
