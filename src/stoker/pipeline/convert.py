"""Converting whatever a source or a step gives into a `Sample`, at any depth.

Inside, pictures, masks and boxes have Stoker's types, and lie in samples and lists, where steps find them.
No step can change the source: its tensors are viewed as arrays, which are copied on use, and containers are new.
"""

import copy
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import PIL.Image
import torch

from stoker.base import tensors
from stoker.media import Lazy, Picture, Spatial, Video, from_pillow
from stoker.pipeline.column import Column, PerRow
from stoker.pipeline.nesting import ATOMS, Form, fields_of, is_flat, is_sequence, mapped
from stoker.pipeline.sample import Sample

_AS_THEY_ARE = ATOMS | {np.ndarray, tensors.TensorView, Column}
_AS_THEY_ARE_IF_OWNED = _AS_THEY_ARE | {torch.Tensor}
_MASK_KEY = re.compile("mask|label|target|seg|annotation|truth|^gt", re.IGNORECASE)
_PICTURE_KEY = re.compile("image|img|photo|picture|frame|view|pixel", re.IGNORECASE)


def from_source(values: Mapping[str, Any], pillow: bool = True, borrows: bool = True) -> Sample:
    return Sample().with_values(_Converter(pillow, borrows).entries(values))


def from_dataset(item: Any, borrows: bool = True) -> Sample:
    """A sample that remembers its container. Steps call a tuple's picture `image` or `video`, and the next `label`."""
    converter = _Converter(pillow=True, borrows=borrows, has_forms=True)
    if isinstance(item, Mapping):
        values, form = converter.entries(item), Form.of(item, hidden=() if "index" in item else ("index",))
    elif fields := fields_of(item):
        values, form = converter.entries(fields), Form.of(item, fields)
    else:
        is_lone = not is_sequence(item) or (type(item) is list and is_flat(item))
        parts = [converter.converted("", part) for part in ([item] if is_lone else item)]
        values = dict(zip(_names(parts), parts, strict=True))
        form = Form(None, tuple(values)) if is_lone else Form.of(item, values)
    return Sample.formed(values, form)


def from_step(result: Mapping[str, Any], before: Sample) -> Sample:
    """A step may return a plain dict. Its images, masks and boxes keep the types they had."""
    if type(result) is not Sample:
        sample = Sample({key: before.raw(key) for key in result if key in before})
        sample.update(result)
        result = sample
    converter = _Converter(pillow=before.form is not None, borrows=False)
    return before.with_values(converter.entries(result))


def holds_media(item: Any) -> bool:
    return _Converter(pillow=True, borrows=False, has_forms=True).holds_media(item)


class _Converter:
    def __init__(self, pillow: bool, borrows: bool, has_forms: bool = False) -> None:
        self._pillow = pillow
        self._borrows = borrows
        self._has_forms = has_forms
        self._has_picture = False

    def entries(self, values: Mapping[str, Any]) -> dict[str, Any]:
        items = values.raw_items() if isinstance(values, Sample) else values.items()
        plain = _AS_THEY_ARE if self._borrows else _AS_THEY_ARE_IF_OWNED
        return {key: value if type(value) in plain else self.converted(key, value) for key, value in items}

    def converted(self, key: str, value: Any) -> Any:
        if type(value) in _AS_THEY_ARE:
            return value
        if isinstance(value, Lazy):
            self._has_picture |= isinstance(value, Picture)
            return value.borrowed() if self._borrows and isinstance(value, Spatial) else value
        if isinstance(value, torch.Tensor):
            if media := _tv_media(value):
                return self.converted(key, media)
            return tensors.borrowed(value) if self._borrows else value
        if isinstance(value, PIL.Image.Image) and self._pillow:
            return self.converted(key, self._from_pillow(key, value))
        if isinstance(value, Mapping) and (self._has_forms or self.holds_media(value)):
            form = value.form if isinstance(value, Sample) else None
            return Sample.formed(self.entries(value), form or (Form.of(value) if self._has_forms else None))
        if self.holds_media(value):
            if fields := fields_of(value):
                return Sample.formed(self.entries(fields), Form.of(value, fields))
            if is_sequence(value):
                return self._items(key, value)
        return mapped(value, _copied) if self._borrows else value

    def _items(self, key: str, values: Any) -> list[Any]:
        """Grey frames in one list are all pictures."""
        items, had_picture, has_picture = PerRow() if type(values) is PerRow else [], self._has_picture, False
        for value in values:
            self._has_picture = had_picture
            is_array = isinstance(value, np.ndarray | torch.Tensor) and not _is_tv(value)
            items.append(_copied(value) if is_array and self._borrows else self.converted(key, value))
            has_picture |= self._has_picture
        self._has_picture = has_picture
        return items

    def holds_media(self, value: Any) -> bool:
        if isinstance(value, Sample | Lazy | Column):
            return True
        if self._has_forms:  # a `Source`'s own objects are for its own steps
            value = fields_of(value) or value
        if isinstance(value, Mapping) or is_sequence(value):
            parts = value.values() if isinstance(value, Mapping) else value
            return not is_flat(parts) and any(map(self.holds_media, parts))
        return _is_tv(value) or (self._pillow and isinstance(value, PIL.Image.Image))

    def _from_pillow(self, key: str, image: PIL.Image.Image) -> Spatial:
        """One channel is a mask if its key says so, or if it follows a picture and its key does not say otherwise."""
        name = str(key)
        is_mask = _MASK_KEY.search(name) or (self._has_picture and not _PICTURE_KEY.search(name))
        return from_pillow(image, bool(is_mask) and len(image.getbands()) == 1)


def _is_tv(value: Any) -> bool:
    module = sys.modules.get("torchvision.tv_tensors")  # whoever made one has imported it
    return module is not None and isinstance(value, module.TVTensor)


def _tv_media(value: torch.Tensor) -> Spatial | None:
    if type(value) is torch.Tensor or not _is_tv(value):
        return None
    from stoker.media.tv import media_of

    return media_of(value)


def _copied(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return copy.copy(value) if isinstance(value, np.ndarray | list | set | bytearray) else value


def _names(parts: list[Any]) -> list[str]:
    names = [str(position) for position in range(len(parts))]
    if names:
        first = next((position for position, part in enumerate(parts) if isinstance(part, Picture)), 0)
        names[first] = "video" if isinstance(parts[first], Video) else "image"
        if len(names) > 1:
            names[int(first == 0)] = "label"
    return names
