"""The features that have been computed so far: a small file for each batch, which is whole or absent."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch

import stoker

Columns = dict[str, torch.Tensor]
"""`features` and `index`, and for videos `frames` and perhaps `label`, with a row for each image or frame."""


@dataclass
class Parts:
    """Of one split. A batch is always the same `size` samples, so no feature depends on the ranks or on a restart."""

    split: str
    source: stoker.Source
    size: int
    folder: Path

    def missing(self) -> list[range]:
        """A batch that lacks a bad sample is among them: each run tries it again, and reports it."""
        for short in self.folder.glob(f"{self.split}-*.short"):
            short.unlink()
        batches = (range(first, min(first + self.size, len(self.source))) for first in self._firsts())
        return [batch for batch in batches if not self._file(batch.start, "whole").exists()]

    def save(self, columns: Columns) -> None:
        samples = columns["index"].unique().tolist()
        first = samples[0] // self.size * self.size
        is_whole = len(samples) == min(self.size, len(self.source) - first)
        with stoker.replacing(self._file(first, "whole" if is_whole else "short")) as temporary:
            temporary.write_bytes(safetensors.torch.save({name: rows.contiguous() for name, rows in columns.items()}))
            flush(temporary)

    def __iter__(self) -> Iterator[Columns]:
        for first in self._firsts():
            files = (self._file(first, state) for state in ("whole", "short"))
            if file := next(filter(Path.exists, files), None):
                try:
                    yield safetensors.torch.load(file.read_bytes())
                except safetensors.SafetensorError as error:
                    file.unlink()
                    raise stoker.StokerError(f"{file} was damaged. Run the same command again.") from error

    def _firsts(self) -> range:
        return range(0, len(self.source), self.size)

    def _file(self, first: int, state: str) -> Path:
        return self.folder / f"{self.split}-{self.size}-{first}.{state}"


def flush(path: Path) -> None:
    """Without it, a power cut could keep a file's new name and lose its content."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
