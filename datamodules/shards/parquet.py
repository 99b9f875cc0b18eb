"""Parquet files with a column of pictures or videos, as Hugging Face writes them. A row group is a block."""

import functools
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import stoker

from ..readers.errors import first_few
from ..readers.files import fold
from .shard import Listing, Shard

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise stoker.ConfigError("Parquet files need pyarrow. Run `pip install pyarrow`.") from None

_ROWS_AT_ONCE = 256


class ParquetShard(Shard):
    """The index keeps the file's footer, so that reading a row group takes one request."""

    def read_block(self, number: int) -> Iterator[bytes]:
        first, column = self.arrays["counts"][:number].sum(), self.arrays["column"].item()
        with self._opened(f" from row {first} on", _footer_of(self)) as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, [number], [column], use_threads=False):
                cells = batch.column(0)
                for cell in cells.flatten()[0] if pa.types.is_struct(cells.type) else cells:
                    yield cell.as_buffer() if cell.is_valid else b""

    def _list(self) -> Listing:
        with self._opened() as file:
            schema, footer = file.schema_arrow, file.metadata
            picture, title_of = self._picture_column(schema), {fold(title): title for title in schema.names}
            features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
            classes = {title: own for title in schema.names if (own := class_names(features.get(title)))}
            found = {
                key: next((title_of[fold(own)] for own in titles if fold(own) in title_of), None)
                for key, titles in self.wanted.items()
                if key != "path"
            }
            label, leaves = next(iter(found)), {file.schema.column(n).path: n for n in range(footer.num_columns)}
            if len(self.wanted[label]) > 1 and not found[label] and len(classes) == 1:
                found[label] = next(iter(classes))
            has_paths = f"{picture}.path" in leaves
            read = [*dict.fromkeys(filter(None, found.values())), *[f"{picture}.path"] * has_paths]
            table = file.read(read, use_threads=False)
        count, groups = footer.num_rows, list(map(footer.row_group, range(footer.num_row_groups)))
        paths = table[picture].flatten()[0].to_pylist() if has_paths else [None] * count
        column = f"{picture}.bytes" if f"{picture}.bytes" in leaves else picture
        footer.write_metadata_file(saved := io.BytesIO())
        return Listing(
            [f"{row}/{path}".replace("\0", "") if path else str(row) for row, path in enumerate(paths)],
            {key: table[title].to_pylist() if title else [None] * count for key, title in found.items()},
            schema.names,
            classes.get(found[label], []),
            {
                "counts": np.array([group.num_rows for group in groups], np.int64),
                "bytes": np.array([group.column(leaves[column]).total_uncompressed_size for group in groups]),
                "column": np.array(column),
                "footer": np.frombuffer(saved.getvalue(), np.uint8),
            },
        )

    def _picture_column(self, schema: Any) -> str:
        """The one that was asked for. Otherwise the only one that holds files, or the one of the usual name."""
        holders = [field.name for field in schema if _holds_files(field.type)]
        wanted = self.wanted["path"] or (holders if len(holders) == 1 else [self._kind.plural[:-1]])
        if found := [title for title in holders if fold(title) == fold(wanted[0])]:
            return str(found[0])
        reason = (
            f"has no column {wanted[0]!r} with the bytes of {self._kind.plural}; it has {first_few(schema.names, 8)}"
        )
        raise stoker.DataError(self.file.path, f"{reason}. dataset.columns.path names another")

    @contextmanager
    def _opened(self, where: str = "", footer: Any = None) -> Iterator[Any]:
        try:
            with self.file.open() as opened:
                yield pq.ParquetFile(opened, metadata=footer, pre_buffer=False, page_checksum_verification=True)
        except (pa.ArrowException, OSError, ValueError) as error:
            if isinstance(error, MemoryError):
                raise
            reason = f"is truncated or damaged{where}: {str(error).strip('. ')}. Copy or download it again"
            raise stoker.DataError(self.file.path, reason) from None


def class_names(feature: Any) -> list[str]:
    """Those of a `ClassLabel`, or of a list of them, as `datasets` describes it in a file."""
    if isinstance(feature, list) and feature:
        return class_names(feature[0])
    return (feature.get("names") or class_names(feature.get("feature"))) if isinstance(feature, dict) else []


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


@functools.lru_cache(maxsize=256)
def _footer_of(shard: ParquetShard) -> Any:
    return pq.read_metadata(pa.BufferReader(shard.arrays["footer"].tobytes()))
