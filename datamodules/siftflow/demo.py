"""Demo scenes in SIFT Flow's layout: sky, ground and a few things, each class with a colour and a grain."""

from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ..readers.matlab import write_mat
from .labels import GEOMETRIC, SEMANTIC

_FOLDER = "spatial_envelope_256x256_static_8outdoorcategories"
_SIDE = 256
_GROUNDS = {"coast": "sea", "highway": "road", "opencountry": "grass", "beach": "sand"}
_LOOKS = {  # colour, strength of the grain, geometric class
    "sky": ((140, 190, 240), 3, "sky"),
    "sea": ((25, 80, 150), 10, "horizontal"),
    "road": ((70, 70, 75), 5, "horizontal"),
    "grass": ((120, 180, 60), 14, "horizontal"),
    "sand": ((225, 205, 140), 7, "horizontal"),
    "mountain": ((140, 115, 160), 12, "vertical"),
    "building": ((180, 80, 60), 8, "vertical"),
    "tree": ((25, 100, 40), 20, "vertical"),
}


def write_demo(folder: Path, train: int = 96, test: int = 16) -> None:
    """Fill `folder`, with the same bytes every time."""
    rng = np.random.default_rng(0)
    for part in ("Images", "SemanticLabels", "GeoLabels"):
        (folder / part / _FOLDER).mkdir(parents=True)
    geometric = np.full(len(SEMANTIC) + 1, -1, np.int16)
    for name, (_, _, kind) in _LOOKS.items():
        geometric[_value(name)] = GEOMETRIC.index(kind) + 1
    tested = []
    for number in range(train + test):
        scene, ground = list(_GROUNDS.items())[number % len(_GROUNDS)]
        name, labels = f"{scene}_demo{number:03d}", _scene(ground, rng)
        PIL.Image.fromarray(_painted(labels, rng)).save(folder / "Images" / _FOLDER / f"{name}.jpg", quality=90)
        top, left = rng.integers(_SIDE, size=2)
        labels[top : top + 40, left : left + 60] = 0  # real scenes are never labelled in full
        for part, values, names in (
            ("SemanticLabels", labels.astype(np.uint16), SEMANTIC),
            ("GeoLabels", geometric[labels], GEOMETRIC),
        ):
            write_mat(folder / part / _FOLDER / f"{name}.mat", {"S": values, "names": np.array(names, object)}, True)
        if number >= train:
            tested.append(f"{_FOLDER}\\{name}.jpg\n")
    (folder / "TestSet1.txt").write_text("".join(tested))


def _value(name: str) -> int:
    return SEMANTIC.index(name) + 1


def _scene(ground: str, rng: np.random.Generator) -> NDArray[np.uint8]:
    labels = np.full((_SIDE, _SIDE), _value("sky"), np.uint8)
    horizon, peak, house, tree = rng.integers((120, 30, 0, 30), (180, 226, 190, 226)).tolist()
    summit, roof, crown = rng.integers((60, 50, 25), (110, 90, 45)).tolist()
    slopes = np.array([(peak - 130, horizon), (peak, horizon - summit), (peak + 130, horizon)], np.int32)
    cv2.fillConvexPoly(labels, slopes, (_value("mountain"),))
    labels[horizon:] = _value(ground)
    labels[horizon - roof : horizon + 15, house : house + 65] = _value("building")
    cv2.circle(labels, (tree, horizon), crown, (_value("tree"),), cv2.FILLED)
    return labels


def _painted(labels: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    colours, strengths = np.zeros((len(SEMANTIC) + 1, 3), np.float32), np.zeros((len(SEMANTIC) + 1, 1), np.float32)
    for name, (colour, strength, _) in _LOOKS.items():
        colours[_value(name)], strengths[_value(name)] = rng.normal(colour, 8), strength
    grain = cv2.resize(rng.standard_normal((_SIDE // 2, _SIDE // 2), np.float32), (_SIDE, _SIDE))
    pixels = colours.take(labels, 0) + strengths.take(labels, 0) * grain[..., None]
    return np.asarray(pixels.clip(0, 255), np.uint8)
