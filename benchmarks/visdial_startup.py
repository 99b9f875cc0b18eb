"""The time and the private memory that a full-size VisDial takes to give its first batch, beyond the imports.

    python -m benchmarks.visdial_startup SCRATCH

It generates 2.8 GB of preprocessed files in SCRATCH, or reuses them, and measures each start in a new process:
one with an empty cache, and then one with that cache. It exits with 1 if either misses a target.
"""

import argparse
import importlib
import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import psutil

import stoker
from benchmarks.workloads.visdial import BATCH_SIZE, generate

DIALOGS, ANSWERS = 123_287, 337_527  # the dialogs of v1.0 train, and about its answers
TARGET_SECONDS, TARGET_MB = 3, 300


class Start(NamedTuple):
    seconds: float
    cpu_seconds: float
    private_mb: float
    """Memory that no file backs. Mapped pages are left out: they are the page cache, which every process shares."""
    mapped_mb: float


def measure(root: Path, cache: Path) -> Start:
    for module in ("stoker._api", "stoker.plugins", "stoker.datamodules.visdial"):
        importlib.import_module(module)
    process = psutil.Process()
    before, wall, cpu = process.memory_info(), time.perf_counter(), time.process_time()
    data = stoker.load("visdial", f"dataset.root={root}", f"cache.dir={cache}", f"loader.batch_size={BATCH_SIZE}")
    batches = data.batches("train")
    next(batches)
    wall, cpu, after = time.perf_counter() - wall, time.process_time() - cpu, process.memory_info()
    data.close()
    mapped = after.shared - before.shared
    return Start(wall, cpu, (after.rss - before.rss - mapped) / 1e6, mapped / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--dialogs", type=int, default=DIALOGS)
    arguments = parser.parse_args()
    answers = max(ANSWERS * arguments.dialogs // DIALOGS, 100)
    root = generate(arguments.scratch / f"visdial-{arguments.dialogs}", arguments.dialogs, answers)
    print(f"{arguments.dialogs:,} dialogs. Targets: {TARGET_SECONDS} s and {TARGET_MB} MB of private memory.")
    missed = False
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as cache:
        for state in ("empty", "warm"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                start = pool.submit(measure, root, Path(cache)).result()
            print(
                f"{state:>5} cache: first batch in {start.seconds:.2f} s ({start.cpu_seconds:.2f} s of CPU), "
                f"{start.private_mb:.0f} MB private, {start.mapped_mb:.0f} MB mapped from files"
            )
            missed |= start.seconds > TARGET_SECONDS or start.private_mb > TARGET_MB
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
