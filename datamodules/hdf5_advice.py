"""What makes an HDF5 field slow to read a sample at a time, for `task=bench`."""

import shlex

from .hdf5 import Field

_WASTEFUL = 4  # times a sample's rows
_NEGLIGIBLE_BYTES = 1 << 14


def advise(field: Field, sample_rows: float) -> list[str]:
    """For a field of which a typical sample needs `sample_rows` consecutive rows."""
    if not field.chunks:
        return []
    rows = min(field.chunks[0], len(field))
    subject = f"Field {field.name!r} of {field.path}"
    rewrite = f"h5repack -f NONE -l CONTI {shlex.quote(str(field.path))} NEW.h5"
    if rows >= _WASTEFUL * sample_rows and rows * field.row_bytes >= _NEGLIGIBLE_BYTES:
        cost = "decompresses" if field.compression else "may read"
        return [
            f"{subject} has HDF5 chunks of {rows:,} rows, and a sample has about {sample_rows:,.0f}, so each read "
            f"{cost} {rows / sample_rows:,.0f} times what it needs. Write it with chunks of about "
            f"{sample_rows:,.0f} row(s), or with none, so that it can be memory-mapped: {rewrite}"
        ]
    if field.compression:
        return [
            f"{subject} is compressed with {field.compression}, and h5py runs one read at a time in each process, so "
            f"more worker processes help and threads do not. A plain copy can be memory-mapped instead: {rewrite}"
        ]
    return []
