"""The work of `photographs`, on 12 megapixels."""

from pathlib import Path

from benchmarks.data import photographs
from benchmarks.workload import Workload
from benchmarks.workloads.photographs import over

FILES = 256


def prepare(scratch: Path, data: Path | None) -> Workload:
    large = photographs.at_camera_size(scratch, photographs.found(scratch, data, 16))
    return over(large, FILES, scratch, f"{'real' if data else 'generated'} photographs at 12 megapixels")
