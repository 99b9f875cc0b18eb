"""The time and the private memory that a full-size VisDial takes to give its first batch, beyond the imports.

    python -m benchmarks.visdial_startup SCRATCH

It generates 2.8 GB of preprocessed files in SCRATCH, or reuses them, and measures each start in a new process:
one with an empty cache, and then one with that cache. It exits with 1 if either misses a target.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import startup
from benchmarks.workloads.visdial import BATCH_SIZE, generate

DIALOGS, ANSWERS = 123_287, 337_527  # the dialogs of v1.0 train, and about its answers
TARGET_SECONDS, TARGET_MB = 3, 300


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
            overrides = f"dataset.root={root}", f"cache.dir={cache}", f"loader.batch_size={BATCH_SIZE}"
            seconds, _, megabytes = startup.measure("visdial", overrides)
            print(f"{state:>5} cache: first batch in {seconds:.2f} s, with {megabytes:.0f} MB of private memory")
            missed |= seconds > TARGET_SECONDS or megabytes > TARGET_MB
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
