"""Drawing images, videos, masks and boxes by type. A video is a strip of frames, and an image a strip of one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch, Rectangle
from numpy.typing import NDArray

from stoker.base.info import Info
from stoker.media.boxes import Boxes
from stoker.media.image import Mask
from stoker.media.lazy import Spatial
from stoker.media.raster import Picture
from stoker.media.video import Video
from stoker.media.window import Size
from stoker.steps.sample import Sample
from stoker.tasks.preview.captions import class_name
from stoker.tasks.preview.colors import Colors, as_bytes
from stoker.tasks.preview.sheet import Panel, printable

_FRAMES, _BOXES, _NAMED_BOXES, _LEGEND_ROWS = 8, 10, 60, 11
_FRAME_GAP = 0.03  # of a frame's width
_IMAGE_INCHES, _VIEW_INCHES, _STRIP_INCHES = (2.0, 3.2), (2.1, 3.0), (1.5, 15.4)  # the most height and width
_DRAWN_PIXELS = 512
_LABEL_OPACITY = 0.6
_TAG: dict[str, Any] = {"size": 7, "color": "white", "bbox": {"color": "black", "alpha": 0.6, "pad": 1, "lw": 0}}
_CLASS_COLORS = to_rgba_array([
    "#2f7fff", "#ff5a36", "#2fc24a", "#ffd92f", "#c04cff", "#19e0d8", "#ff8fc8", "#a8642a", "#b4ff4d", "#1f2fb0",
    "#b3123f", "#0b7a6b", "#ffb36b", "#b7a6ff", "#7d8a00", "#ff1fc4", "#9fe3ff", "#6a1b8a", "#c9ffd2", "#e08900",
])[:, :3]  # fmt: skip
_BOX_COLORS = ("#ff2020", "#00e5ff", "#ffe600", "#ff30ff", "#30ff30", "#ff9000", "#4070ff", "#b080ff", "#00b080")


class _Strip(NamedTuple):
    """`frames` are RGB bytes, perhaps shrunk from `size`. A video's are those at `places` of its `length`."""

    title: str
    size: Size
    frames: list[NDArray[np.uint8]]
    places: Sequence[int] = (0,)
    length: int = 1
    numbers: Sequence[int] = ()


def draw_media(sample: Sample, colors: Mapping[str, Colors | None], info: Info, panel: Panel, view: str = "") -> bool:
    """Draw each picture with the masks and boxes of its size, then any views. Says whether there was anything."""
    own = {key: value for key in sample if isinstance(value := sample.raw(key), Spatial)}
    pictures = {key: value for key, value in own.items() if isinstance(value, Picture)}
    strips = [strip for key, picture in pictures.items() for strip in _strips(sample, key, picture, colors, view)]
    for key, mask in own.items():
        if isinstance(mask, Mask) and all(strip.size != mask.size for strip in strips):
            strips.append(
                _Strip(f"no picture of the size of {printable(key, 30)}", mask.size, [_shrunk(_grey(mask.size))])
            )
    sizes = {strip.size for strip in strips}
    for strip in strips:
        axes = _show(strip, panel, bool(view))
        for key, value in own.items():
            # Padding a batch enlarges a picture, and leaves its boxes where they are.
            if isinstance(value, Boxes) and (value.size == strip.size or value.size not in sizes):
                _draw_boxes(axes, strip, key, _array(value), sample.get(f"{key}_names"))
            elif isinstance(value, Mask) and value.size == strip.size:
                _draw_mask(strip._replace(title=printable(key, 30)), value, info, panel, bool(view))
    drew = bool(strips)
    for key in sample:
        for number, part in enumerate(parts if isinstance(parts := sample.raw(key), list) else ()):
            if isinstance(part, Sample):
                drew |= draw_media(part, colors, info, panel, f"{view}{key}[{number}].")
    return drew


def _array(value: Spatial) -> NDArray[Any]:
    return (value.read() if value.tensor is None else value.tensor).numpy()


def _grey(size: Size) -> NDArray[np.uint8]:
    return np.full((*size, 3), 128, np.uint8)


def _shrunk(pixels: NDArray[Any]) -> NDArray[Any]:
    height, width = pixels.shape[:2]
    if (factor := _DRAWN_PIXELS / max(height, width)) >= 1:
        return pixels
    size = max(round(width * factor), 1), max(round(height * factor), 1)
    return cv2.resize(np.ascontiguousarray(pixels), size, interpolation=cv2.INTER_AREA)


def _strips(sample: Sample, key: str, picture: Picture, colors: Mapping[str, Colors | None], view: str) -> list[_Strip]:
    """One for each clip, or for each image of a stack."""
    height, width = size = picture.size
    known = colors.get(key, Colors() if picture.dtype == np.uint8 else None)
    flipped = bool(view and np.all(np.asarray(sample.get("flipped", False))))
    notes = (
        ("\n" if view else "  ")
        + f"{height} x {width}"
        + ", flipped" * flipped
        + ", contrast stretched" * (known is None)
    )
    length = picture.length if isinstance(picture, Video) else 1
    places = np.linspace(0, length - 1, min(length, _FRAMES)).round().astype(np.int64)
    if not isinstance(picture, Video):
        pixels = _array(picture)[..., None, :, :]
    elif len(picture.shape) == 4:
        pixels = _array(picture.select(places))
    else:
        pixels = _array(picture)[..., places, :, :]
    clips = np.moveaxis(pixels.reshape(-1, *pixels.shape[-4:]), 1, -1)
    numbers = np.asarray(sample.get("frames", ()))
    if numbers.size != len(clips) * length:
        numbers = np.tile(np.arange(length), len(clips))
    strips = []
    for number, (clip, numbered) in enumerate(zip(clips, numbers.reshape(len(clips), length), strict=True)):
        title = f"{view}{printable(key, 30)}{f'[{number}]' * (len(clips) > 1)}{notes}"
        strip = _Strip(title, size, [_shrunk(as_bytes(frame, known)) for frame in clip])
        if isinstance(picture, Video):
            title += f", {len(places)} of {length} frames"
            strip = _Strip(title, size, strip.frames, places.tolist(), length, numbered[places].tolist())
        strips.append(strip)
    return strips


def _lefts(strip: _Strip) -> NDArray[np.float64]:
    return np.arange(len(strip.frames), dtype=np.float64) * strip.size[1] * (1 + _FRAME_GAP)


def _show(strip: _Strip, panel: Panel, is_view: bool) -> Axes:
    """Axes in the picture's own pixel coordinates."""
    (height, width), lefts = strip.size, _lefts(strip)
    total = lefts[-1] + width
    most = _STRIP_INCHES if strip.numbers else _VIEW_INCHES if is_view else _IMAGE_INCHES
    inches = min(most[0] / height, most[1] / total)
    axes = panel("", total * inches, height * inches)
    axes.set_title(strip.title)
    for left, frame in zip(lefts, strip.frames, strict=True):
        axes.imshow(frame, extent=(left, left + width, height, 0), aspect="auto")
    for left, number in zip(lefts, strip.numbers, strict=False):
        axes.annotate(f"frame {number}", (left, height), (2, 3), textcoords="offset points", **_TAG)
    axes.set(xlim=(0, total), ylim=(height, 0))
    axes.set_axis_off()
    return axes


def _tag(axes: Axes, strip: _Strip, x: float, y: float, text: str, side: str) -> None:
    """A name at a place in the picture, turned inwards near its edges."""
    height, width = strip.size[0], axes.get_xlim()[1]
    side = "left" if x < 0.15 * width else "right" if x > 0.85 * width else side
    y = min(max(y, 0.04 * height), 0.96 * height)
    axes.text(min(max(x, 0.01 * width), 0.99 * width), y, text, ha=side, va="center", clip_on=True, **_TAG)


def _draw_boxes(axes: Axes, strip: _Strip, key: str, corners: NDArray[Any], names: Sequence[object] | None) -> None:
    """A few, evenly chosen from those with an area. A row has the same colour in every view; named boxes are white."""
    corners = corners.reshape(-1, 4)
    rows = np.flatnonzero((corners[:, 2:] > corners[:, :2]).all(1))
    most = _BOXES if names is None else _NAMED_BOXES
    shown = rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)].tolist()
    for left in _lefts(strip):
        for number, row in enumerate(shown):
            x1, y1, x2, y2 = corners[row].tolist()
            edges = (
                [(_BOX_COLORS[number % len(_BOX_COLORS)], 1.0)] if names is None else [("black", 3.0), ("white", 1.5)]
            )
            for color, width in edges:
                axes.add_patch(Rectangle((left + x1, y1), x2 - x1, y2 - y1, fill=False, ec=color, lw=width))
            if names is not None and row < len(names):
                _tag(axes, strip, left + x1, y1, printable(names[row], 30), "left")
    count = f"{len(shown)} of {len(rows):,}" if len(shown) < len(rows) else str(len(rows))
    if names is None:
        axes.set_title(f"{axes.get_title('left')}\n{count} {printable(key, 30)}")


def _draw_mask(strip: _Strip, mask: Mask, info: Info, panel: Panel, is_view: bool) -> None:
    planes = _array(mask).reshape(-1, *mask.size)
    planes = planes[list(strip.places)] if len(planes) == strip.length else planes.max(0)[None]
    if planes.dtype.kind == "f" and not np.array_equal(planes, planes.round()):  # depths or weights: no classes
        frames = [_shrunk(as_bytes(plane[..., None], None)) for plane in planes]
        _show(strip._replace(frames=frames, title=f"{strip.title}, contrast stretched"), panel, is_view)
        return
    planes = np.broadcast_to(planes.astype(np.int64), (len(strip.frames), *mask.size))
    classes = info.get("classes") or ()
    frames = [_overlaid(frame, plane, mask.void, info) for frame, plane in zip(strip.frames, planes, strict=True)]
    axes = _show(strip._replace(frames=frames), panel, is_view)
    labels, counts = np.unique(planes, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_LEGEND_ROWS]
    handles, texts = [], []
    for label, share in zip(labels[order].tolist(), counts[order] / planes.size, strict=True):
        name = "void" if label == mask.void else class_name(label, classes)
        handles.append(Patch(color=tuple(_paint(np.array(label), mask.void, info))))
        texts.append(f" {printable(name, 16)} {f'{share:.0%}' if share >= 0.01 else '<1%'}")
        if label != mask.void and not strip.numbers and (share >= 0.02 or len(labels) <= 3):
            _tag(axes, strip, *_middle(planes[0] == label), printable(name, 16), "center")
    if len(labels) > len(order):
        handles.append(Patch(color="none"))
        texts.append(f" and {len(labels) - len(order)} more")
    spacing: dict[str, Any] = {"handlelength": 1, "handletextpad": 0.2, "labelspacing": 0.3, "borderaxespad": 0.1}
    axes.legend(handles, texts, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8, **spacing)
    # The same room for any legend, so that the cards line up.
    axes.annotate(" " * 28, (1, 0), xycoords="axes fraction", size=8, va="bottom")


def _paint(labels: NDArray[np.int64], void: int, info: Info) -> NDArray[np.float64]:
    """RGB of 0 to 1. A class keeps its colour in every picture, and the commonest get the most distinct."""
    if frequencies := info.get("class_frequencies"):
        ranks = np.argsort(np.argsort(np.negative(frequencies), kind="stable"))
        numbers = np.where((labels >= 0) & (labels < len(ranks)), ranks.take(labels, mode="clip"), labels)
    else:
        numbers = labels
    lap, place = np.divmod(numbers, len(_CLASS_COLORS))
    faded = (lap % 3 * 0.35)[..., None]  # past the palette's end, its colours come again, nearer to grey
    return np.where((labels == void)[..., None], 0, _CLASS_COLORS[place] * (1 - faded) + 0.6 * faded)


def _overlaid(frame: NDArray[np.uint8], labels: NDArray[np.int64], void: int, info: Info) -> NDArray[np.uint8]:
    """Classes in their colours over the picture in grey, so that they match the legend, with white borders."""
    sides = zip(frame.shape[:2], labels.shape, strict=True)
    rows, columns = (((np.arange(drawn) + 0.5) * full / drawn).astype(int) for drawn, full in sides)
    labels = labels[rows][:, columns]
    mixed = _LABEL_OPACITY * 255 * _paint(labels, void, info) + (1 - _LABEL_OPACITY) * frame.mean(-1, keepdims=True)
    border = (np.diff(labels, axis=0, prepend=labels[:1]) != 0) | (np.diff(labels, prepend=labels[:, :1]) != 0)
    mixed[border] = (mixed[border] + 255) / 2
    return np.asarray(mixed, np.uint8)


def _middle(region: NDArray[np.bool_]) -> tuple[float, float]:
    """The x and y that lie deepest inside a region."""
    depth = cv2.distanceTransform(np.pad(region, 1).astype(np.uint8), cv2.DIST_L2, 3)
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    return float(x) - 0.5, float(y) - 0.5
