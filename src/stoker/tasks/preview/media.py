"""Drawing images, videos, masks and boxes by type. An image gets a panel, and so do some frames of a video."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray

from stoker.base.info import Info
from stoker.media import Boxes, Mask, Picture, Size, Spatial, Video
from stoker.pipeline.sample import Sample
from stoker.tasks.preview.captions import class_name
from stoker.tasks.preview.colors import Colors, as_array, as_bytes
from stoker.tasks.preview.sheet import Panel, printable

_FRAMES, _BOXES, _NAMED_BOXES, _LEGEND_ROWS = 8, 10, 60, 11
_HEIGHT, _IMAGE_WIDTH, _FRAME_WIDTH = 2.0, 3.0, 1.95  # the most, in inches. A clip's frames fit in one row.
_DRAWN_PIXELS = 512
_LABEL_OPACITY = 0.6
_TAG: dict[str, Any] = {"size": 7, "color": "white", "bbox": {"color": "black", "alpha": 0.6, "pad": 1, "lw": 0}}
_CLASS_COLORS = to_rgba_array([
    "#2f7fff", "#ff5a36", "#2fc24a", "#ffd92f", "#c04cff", "#19e0d8", "#ff8fc8", "#a8642a", "#b4ff4d", "#1f2fb0",
    "#b3123f", "#0b7a6b", "#ffb36b", "#b7a6ff", "#7d8a00", "#ff1fc4", "#9fe3ff", "#6a1b8a", "#c9ffd2", "#e08900",
])[:, :3]  # fmt: skip
_BOX_COLORS = ("#ff2020", "#00e5ff", "#ffe600", "#ff30ff", "#30ff30", "#ff9000", "#4070ff", "#b080ff", "#00b080")


class _Frame(NamedTuple):
    """An image, or the frame at `place` in a clip of `length`. `pixels` are RGB bytes [H,W,3]."""

    title: str
    pixels: NDArray[np.uint8]
    place: int = 0
    length: int = 1

    @property
    def size(self) -> Size:
        return self.pixels.shape[0], self.pixels.shape[1]


def draw_media(sample: Sample, colors: Mapping[str, Colors | None], info: Info, panel: Panel, view: str = "") -> None:
    """Draw each picture with the masks and boxes of its size, then any views."""
    own = {key: value for key, value in sample.raw_items() if isinstance(value, Spatial)}
    frames = [frame for key in own if isinstance(own[key], Picture) for frame in _frames(sample, key, colors, view)]
    for key, mask in own.items():
        if isinstance(mask, Mask) and all(frame.size != mask.size for frame in frames):
            frames.append(_Frame(f"no picture of the size of {key}", np.full((*mask.size, 3), 128, np.uint8)))
    for frame in frames:
        axes = _show(frame, panel)
        for key, value in own.items():
            # Padding a batch enlarges a picture, and leaves its boxes where they are.
            if isinstance(value, Boxes) and (value.size == frame.size or all(f.size != value.size for f in frames)):
                _draw_boxes(axes, key, as_array(value).reshape(-1, 4), sample.get(f"{key}_names"))
            elif isinstance(value, Mask) and value.size == frame.size:
                _draw_mask(frame._replace(title=f"{key}\n"), value, info, panel)
    for key, parts in sample.raw_items():
        for number, part in enumerate(parts if isinstance(parts, list) else ()):
            if isinstance(part, Sample):
                draw_media(part, colors, info, panel, f"{view}{key}[{number}].")


def _frames(sample: Sample, key: str, colors: Mapping[str, Colors | None], view: str) -> Iterator[_Frame]:
    """Some frames of each clip, or each image of a stack."""
    picture = sample.raw(key)
    known = colors.get(key, Colors() if picture.dtype == np.uint8 else None)
    flipped = bool(view and np.all(np.asarray(sample.get("flipped", False))))
    notes = "{} x {}".format(*picture.size) + ", flipped" * flipped + ", contrast stretched" * (known is None)
    length = picture.length if (is_video := isinstance(picture, Video)) else 1
    places = _evenly_spaced(length, _FRAMES)
    if is_video and len(picture.shape) == 4:  # it may be a whole video that is not yet decoded
        pixels = as_array(picture.select(np.array(places)))
    else:
        pixels = as_array(picture)[..., places if is_video else None, :, :]
    clips = np.moveaxis(pixels.reshape(-1, *pixels.shape[-4:]), 1, -1)
    if (numbers := np.ravel(sample.get("frames", ()))).size != len(clips) * length:
        numbers = np.tile(np.arange(length), len(clips))
    for row, clip in enumerate(clips):
        for place, frame in zip(places, clip, strict=True):
            name = view + key + f"[{row}]" * (len(clips) > 1) + f", frame {numbers[row * length + place]}" * is_video
            yield _Frame(f"{name}\n{notes}", as_bytes(frame, known), place, length)


def _evenly_spaced(count: int, most: int) -> list[int]:
    return [round(place) for place in np.linspace(0, count - 1, min(count, most))]


def _show(frame: _Frame, panel: Panel) -> Axes:
    """Axes in the picture's own pixel coordinates."""
    (height, width), pixels = frame.size, frame.pixels
    inches = min(_HEIGHT / height, (_FRAME_WIDTH if frame.length > 1 else _IMAGE_WIDTH) / width)
    if (factor := _DRAWN_PIXELS / max(height, width)) < 1:  # Matplotlib holds each picture until its page is saved
        shrunk = math.ceil(width * factor), math.ceil(height * factor)
        pixels = np.asarray(cv2.resize(pixels, shrunk, interpolation=cv2.INTER_AREA))
    axes = panel(frame.title, width * inches, height * inches)
    axes.imshow(pixels, extent=(0, width, height, 0), aspect="auto")
    axes.set_axis_off()
    return axes


def _draw_boxes(axes: Axes, key: str, corners: NDArray[Any], names: Sequence[object] | None) -> None:
    """A few, evenly chosen from those with an area. A row has the same colour in every view; named boxes are white."""
    rows = np.flatnonzero((corners[:, 2:] > corners[:, :2]).all(1))
    shown = rows[_evenly_spaced(len(rows), _BOXES if names is None else _NAMED_BOXES)].tolist()
    for number, row in enumerate(shown):
        x1, y1, x2, y2 = corners[row].tolist()
        edges = [(_BOX_COLORS[number % len(_BOX_COLORS)], 1.0)] if names is None else [("black", 3.0), ("white", 1.5)]
        for color, width in edges:
            axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, ec=color, lw=width))
        if names is not None and row < len(names):
            axes.text(max(x1, 0), max(y1, 0), printable(names[row], 30), va="top", **_TAG)
    if names is None:
        axes.set_title(f"{axes.get_title('left')}, {len(shown)} of {len(rows):,} {printable(key, 30)}")


def _draw_mask(frame: _Frame, mask: Mask, info: Info, panel: Panel) -> None:
    """Classes in their colours over the picture in grey, so that they match the legend."""
    planes = as_array(mask).reshape(-1, *mask.size)
    plane = planes[frame.place] if len(planes) == frame.length else planes.max(0)
    if plane.dtype.kind == "f" and not np.array_equal(plane, plane.round()):  # depths or weights: no classes
        _show(_Frame(f"{frame.title}contrast stretched", as_bytes(plane[..., None], None)), panel)
        return
    labels, places, counts = np.unique(plane.astype(np.int64), return_inverse=True, return_counts=True)
    # A class keeps its colour in every picture. Colours come again after 20, so the commonest get theirs first.
    ranks = dict(enumerate(np.argsort(np.argsort(np.negative(info.get("class_frequencies") or []), kind="stable"))))
    paints = _CLASS_COLORS[np.mod([ranks.get(label, label) for label in labels.tolist()], len(_CLASS_COLORS))]
    paints *= (labels != mask.void)[:, None]
    grey = (1 - _LABEL_OPACITY) * frame.pixels.mean(-1, np.float32, keepdims=True)
    mixed = (_LABEL_OPACITY * 255 * paints).astype(np.float32)[places] + grey
    axes = _show(frame._replace(pixels=mixed.astype(np.uint8)), panel)
    handles, texts = [], []
    for own in np.argsort(-counts, kind="stable")[:_LEGEND_ROWS].tolist():
        is_void, share = labels[own] == mask.void, counts[own] / plane.size
        name = "void" if is_void else printable(class_name(labels[own], info.get("classes") or ()), 16)
        handles.append(Patch(color=tuple(paints[own])))
        texts.append(f" {name} {f'{share:.0%}' if share >= 0.01 else '<1%'}")
        if not is_void and (share >= 0.02 or len(labels) <= 3):  # its name goes where it is widest
            depth = cv2.distanceTransform(np.pad(places == own, 1).astype(np.uint8), cv2.DIST_L2, 3)
            y, x = divmod(int(depth.argmax()), depth.shape[1])
            axes.text(x, y, name, ha="center", va="center", clip_on=True, **_TAG)
    title = f"{len(texts)} of {len(labels)}" if len(texts) < len(labels) else None
    axes.legend(handles, texts, title=title, loc="upper left", bbox_to_anchor=(1, 1))
