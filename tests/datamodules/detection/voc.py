"""Small VOC folders and MATLAB files for the tests."""

import h5py
import numpy as np
import PIL.Image
import scipy.io

from stoker.datamodules.detection import Detection

SIZES = {"a": (60, 90), "b": (80, 50), "c": (40, 70)}
BOXES = {
    "a": [[10, 5, 80, 40], [0, 0, 30, 30], [50, 20, 90, 60]],
    "b": [[5, 30, 45, 75]],
    "c": [[0, 0, 25, 40], [30, 10, 70, 35]],
}
"""On pixel edges. The first of each image is also its object, and is painted white."""
_SETTINGS = {"num_workers": 0, "batch_size": 1, "cache": False}  # given, so that no YAML is composed for them
NAMES = {"a": "cat", "b": "dog", "c": "person"}


def object_xml(name, box, extra=""):
    x1, y1, x2, y2 = box
    corners = f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def annotate(root, name, body):
    (root / f"Annotations/{name}.xml").write_text(f"<annotation>{body}</annotation>", encoding="utf-8")


def write_voc(root):
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    for name, (height, width) in SIZES.items():
        x1, y1, x2, y2 = box = BOXES[name][0]
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[y1:y2, x1:x2] = 255
        PIL.Image.fromarray(pixels).save(root / f"JPEGImages/{name}.jpg", quality=95)
        annotate(
            root, name, f"<size><width>{width}</width><height>{height}</height></size>{object_xml(NAMES[name], box)}"
        )
    for subset in ("trainval", "test"):
        (root / f"ImageSets/Main/{subset}.txt").write_text("a\nb\nc\n")
    return root


def cell(items, column=False):
    cells = np.empty((1, len(items)), object)
    for position, item in enumerate(items):
        cells[0, position] = item
    return cells.T if column else cells


def stored(boxes):
    """As a file for many images holds them: 1-based y1, x1, y2, x2."""
    return np.array(boxes, float).reshape(-1, 4)[:, [1, 0, 3, 2]] + [1, 1, 0, 0]


def collection(names="abc", column=False, **more):
    return {"boxes": cell([stored(BOXES[name]) for name in names], column), "images": cell(names, column), **more}


def save_v5(path, variables):
    scipy.io.savemat(path, variables, do_compression=True)


def save_v73(path, variables):
    def write(file, name, value):
        if isinstance(value, str):
            kind, data = "char", np.frombuffer(value.encode("utf-16-le"), np.uint16)[None]
        elif value.dtype == object:
            references = [write(file, f"#refs#/{name.replace('/', '')}_{n}", v).ref for n, v in enumerate(value.flat)]
            kind, data = "cell", np.array(references, h5py.ref_dtype).reshape(value.shape)
        else:
            kind, data = "double", value
        node = file.create_dataset(name, data=data.T if data.size else np.array(data.shape, np.uint64))
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        if not data.size:
            node.attrs["MATLAB_empty"] = np.uint8(1)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def load(root, steps=None, **options):
    """A datamodule whose steps, for both phases, are `steps` and then the usual batch steps."""
    steps = {"whole_image_box": {}, "views": {}, **(steps or {}), "pad_boxes": {}}
    return Detection(root, transforms={"train": steps, "eval": steps}, **_SETTINGS | options)


def proposals(data, split="test"):
    source = data.source(split)
    return {source.name(index): source[index]["roi_originals"].tolist() for index in range(len(source))}
