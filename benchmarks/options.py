"""The command line that the benchmarks share."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from benchmarks.contender import STOKER, Entry

DATASETS = ("ucf101", "sequential", "visdial", "siftflow", "detection")
"""The workloads with ordinary peers. Each has an option of its name for the user's data."""
SPECIALISTS = {
    "photographs": "photographs",
    "photographs_12mp": "photographs",
    "clips": "ucf101",
    "clips_720p": "ucf101",
    "trivial_augment_bytes": "photographs",
    "jitter_bytes": "photographs",
}
"""The workloads with specialist peers, and the option that gives each its data."""
RECIPES = dict.fromkeys(
    ("basic", "evaluation", "trivial_augment", "timm", "jitter", "multi_crop", "small_samples"), "photographs"
)
"""The workloads in which only the line that makes the loader differs."""
_OPTIONS = SPECIALISTS | RECIPES


def parser(module: str, description: str | None, workloads: Sequence[str] = DATASETS) -> argparse.ArgumentParser:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    made = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    made.add_argument("--only", nargs="+", choices=workloads, default=workloads, help="the workloads to measure")
    for dataset in dict.fromkeys(_OPTIONS.get(name, name) for name in workloads):
        made.add_argument(f"--{dataset}", type=_path, metavar="ROOT", help="your data; generated if not given")
    made.add_argument("--device", default="cpu", help="where batches are delivered")
    made.add_argument("--out", type=_path, default=_path("outputs/benchmarks"), help="for results and generated data")
    return made


def entries(options: argparse.Namespace) -> list[Entry]:
    scratch = options.out / "scratch"
    for dataset in options.only:
        (scratch / dataset).mkdir(parents=True, exist_ok=True)
    roots = {name: getattr(options, _OPTIONS.get(name, name)) for name in options.only}
    return [Entry(name, scratch, root, STOKER, 0, device=options.device) for name, root in roots.items()]


def _path(text: str) -> Path:
    return Path(text).expanduser().absolute()
