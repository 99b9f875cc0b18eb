"""Demo data: coloured shapes among grey ones, in VOC's layout, with proposals in selective search's.

Few proposals fit an object. The rest are parts of one, loose boxes around one, and boxes anywhere.
"""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
from numpy.typing import NDArray

from ..readers.matlab import write_mat

_COLORS = {"aeroplane": (60, 110, 230), "bus": (235, 200, 50), "car": (220, 50, 50), "pottedplant": (50, 190, 80)}
_COUNTS = {"trainval": 160, "test": 24}
_SIZES = ((180, 240), (160, 240), (240, 180))
_DIFFICULT_SIDE = 14

Box = tuple[int, int, int, int]


def write_demo(folder: Path) -> None:
    """Fill `folder`, with the same bytes every time."""
    rng = np.random.default_rng(0)
    for name in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    first = 1
    for subset, count in _COUNTS.items():
        ids = [f"{number:06d}" for number in range(first, first + count)]
        first += count
        cells = np.empty((1, count), object)
        for position, name in enumerate(ids):
            cells[0, position] = _write_image(folder, name, position, rng)
        (folder / f"ImageSets/Main/{subset}.txt").write_text("\n".join(ids) + "\n")
        write_mat(folder / f"SelectiveSearchDemo{subset}.mat", {"boxes": cells, "images": np.array(ids, object)})


def _write_image(folder: Path, name: str, position: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Write an image and its annotation, and return its proposals as 1-based y1, x1, y2, x2."""
    height, width = _SIZES[rng.integers(len(_SIZES))]
    coarse = rng.normal(120, 22, (4, 5, 1)) + rng.normal(0, 6, (4, 5, 3))
    image = PIL.Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize(
        (width, height), PIL.Image.Resampling.BICUBIC
    )
    draw, names = PIL.ImageDraw.Draw(image), list(_COLORS)
    taken: list[Box] = []
    objects = []
    # Each class in turn, sometimes a second object, a grey one that is no object, and rarely a tiny one.
    wanted = [(names[position % len(names)], False)] + [(names[rng.integers(len(names))], False)] * (rng.random() < 0.4)
    for label, difficult in [*wanted, ("", False)] + [(names[rng.integers(len(names))], True)] * (rng.random() < 0.1):
        if box := _free_place(height, width, difficult, taken, rng):
            taken.append(box)
            color = rng.normal(_COLORS[label], 12) if label else np.full(3, rng.uniform(40, 210))
            corners, fill = (box[0], box[1], box[2] - 1, box[3] - 1), tuple(color.clip(0, 255).astype(int).tolist())
            draw.rounded_rectangle(corners, int(rng.uniform(0.1, 0.45) * min(box[2] - box[0], box[3] - box[1])), fill)
            objects += [_object_xml(label, box, difficult)] * bool(label)
    image.save(folder / f"JPEGImages/{name}.jpg", quality=90)
    (folder / f"Annotations/{name}.xml").write_text(
        f"<annotation>\n\t<filename>{name}.jpg</filename>\n"
        f"\t<size><width>{width}</width><height>{height}</height><depth>3</depth></size>\n"
        f"{''.join(objects)}</annotation>\n"
    )
    return _proposals(height, width, taken, rng)[:, [1, 0, 3, 2]] + [1, 1, 0, 0]


def _free_place(height: int, width: int, tiny: bool, taken: list[Box], rng: np.random.Generator) -> Box | None:
    for _ in range(20):
        across, down = (_DIFFICULT_SIDE,) * 2 if tiny else rng.integers(44, 96, 2).tolist()
        left, top = int(rng.integers(width - across)), int(rng.integers(height - down))
        if all(
            left > x2 + 8 or left + across < x1 - 8 or top > y2 + 8 or top + down < y1 - 8 for x1, y1, x2, y2 in taken
        ):
            return left, top, left + across, top + down
    return None


def _object_xml(label: str, box: Box, difficult: bool) -> str:
    corners = f"<xmin>{box[0] + 1}</xmin><ymin>{box[1] + 1}</ymin><xmax>{box[2]}</xmax><ymax>{box[3]}</ymax>"
    return f"\t<object><name>{label}</name><difficult>{difficult:d}</difficult><bndbox>{corners}</bndbox></object>\n"


def _proposals(height: int, width: int, shapes: list[Box], rng: np.random.Generator) -> NDArray[np.float64]:
    centres = [rng.uniform(0, (width, height), (40, 2))]
    sides = [rng.uniform(30, 150, (40, 2))]
    for box in np.array(shapes, float):
        centre, side = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
        for count, scale, shift in ((3, 1.0, 0.05), (6, 0.55, 0.15), (6, 1.8, 0.2), (4, 1.0, 0.5)):
            centres.append(centre + side * rng.normal(0, shift, (count, 2)))
            sides.append(side * scale * rng.uniform(0.9, 1.1, (count, 2)))
    middle, half = np.concatenate(centres), np.concatenate(sides) / 2
    boxes = np.rint(np.hstack([middle - half, middle + half])).clip(0, (width, height) * 2)
    return rng.permutation(boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)])
