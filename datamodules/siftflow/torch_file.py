"""The original loader's file: `{train={data, labels}, test={data, labels}}`."""

from pathlib import Path

import stoker

from .labels import SEMANTIC, Legend
from .pixels import Files, Tensors
from .source import Pairs
from .t7 import MAX_ENTRIES, Tensor, read_t7


class TorchFile:
    """`data` and `labels` are each one tensor, a list of tensors, or a list of paths from the file's folder."""

    legend = Legend.from_one(SEMANTIC, void=None)

    def __init__(self, file: Path) -> None:
        self._file = file
        self._finder = stoker.FileFinder(file.parent)
        content = read_t7(file)
        tables = content if isinstance(content, dict) else {}
        self._tables = {split: tables[split] for split in ("train", "val", "test") if split in tables}
        if not self._tables:
            raise stoker.DataError(file, "has no train or test entry; expected {train={data, labels}, test={...}}")

    def splits(self) -> list[str]:
        return list(self._tables)

    def pairs(self, split: str) -> Pairs:
        images, masks = self._column(split, "data"), self._column(split, "labels")
        if len(images) != len(masks):
            raise stoker.DataError(self._file, f"{split} has {len(images)} images and {len(masks)} masks")
        return Pairs([f"{split}_{index}" for index in range(len(images))], images, masks)

    def _column(self, split: str, field: str) -> Files | Tensors:
        table = self._tables[split]
        value = table.get(field) if isinstance(table, dict) else None
        if isinstance(value, Tensor) and len(value.shape) in (3, 4):
            if value.shape[0] > MAX_ENTRIES:
                raise stoker.DataError(self._file, f"declares {value.shape[0]:,} images; the limit is {MAX_ENTRIES:,}")
            return Tensors(self._file, value)
        if isinstance(value, dict):
            items = [value.get(number) for number in range(1, len(value) + 1)]
            if len(paths := [item for item in items if isinstance(item, str)]) == len(items):
                return Files([self._located(path) for path in paths])
            tensors = [item for item in items if isinstance(item, Tensor) and len(item.shape) in (2, 3)]
            if len(tensors) == len(items):
                return Tensors(self._file, tensors)
        raise stoker.DataError(
            self._file,
            f"{split}.{field} must be a tensor N x channels x height x width, or a list from 1 to N of tensors "
            "or of paths",
        )

    def _located(self, listed: str) -> Path:
        """A file that is missing keeps its listed path, and is reported when its sample is read."""
        if "\0" in listed:
            raise stoker.DataError(self._file, f"is damaged: {listed[:80]!r} is not a path")
        found = None if Path(listed).is_absolute() else self._finder.find(listed)
        return found or self._file.parent / listed.replace("\\", "/")
