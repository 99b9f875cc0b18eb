"""The rows of a Hugging Face `Dataset`, with their photographs left undecoded. The user's object stays as it is."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import simplejpeg

from stoker.base.errors import DataError
from stoker.media import Image


def is_hugging_face(dataset: Any) -> bool:
    return type(dataset) is getattr(sys.modules.get("datasets"), "Dataset", None)


def picture_columns(dataset: Any) -> dict[str, Any]:
    """The feature of each column that it decodes to Pillow's images, in RGB or in their files' own colours."""
    if not is_hugging_face(dataset) or (shown := dataset.format)["type"]:  # a transform expects Pillow's images
        return {}
    kinds = [sys.modules["datasets"].Image(mode) for mode in (None, "RGB")]
    return {name: own for name, own in dataset.features.items() if name in shown["columns"] and own in kinds}


class UndecodedRows:
    """Reads through a copy of the data set, which shares its table."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.format = dataset, dataset.format
        self._copy, self._features = dataset, picture_columns(dataset)
        for name, feature in self._features.items():
            self._copy = self._copy.cast_column(name, type(feature)(decode=False))

    def __call__(self, indices: Sequence[int]) -> Any:
        rows = self._copy.__getitems__(list(indices))
        for name, feature in self._features.items():
            for row in rows:
                row[name] = row[name] and (_unread_jpeg(row[name]) or feature.decode_example(row[name]))
        return rows


def _unread_jpeg(cell: dict[str, Any]) -> Image | None:
    """With the pixels that `datasets` gives. A grey one is left to it, since that may be a mask."""
    with suppress(DataError, OSError, ValueError, KeyError):
        is_file = not cell["bytes"] and str(cell["path"]).lower().endswith((".jpg", ".jpeg"))
        content = Path(cell["path"]).read_bytes() if is_file else cell["bytes"] or b""
        if simplejpeg.decode_jpeg_header(content)[2] == "YCbCr":
            image = Image.open(content, square_pixels=False, accept=("damage",))
            return image if image.is_plain_jpeg else None
    return None
