"""Small data sets in each layout."""

import struct

import numpy as np
import PIL.Image
import scipy.io
import torch

from stoker.datamodules.siftflow import SiftFlow

SCENES = "spatial_envelope_256x256_static_8outdoorcategories"
_TORCH_TYPES = {"uint8": "Byte", "int16": "Short", "int64": "Long", "float32": "Float", "float64": "Double"}


def opened(root, **options):
    """Without steps, so that batches hold what the files do."""
    settings = {"transforms": {"train": {}, "eval": {}}, "num_workers": 0, "batch_size": 16, "cache": True}
    return SiftFlow(root, **settings | options)


def names(data, split):
    source = data.source(split)
    return [source.name(index) for index in range(len(source))]


def labels_of(data, split):
    return torch.cat([batch["label"] for batch in data.batches(split)])


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(np.asarray(pixels, np.uint8)).save(path)


def save_mat(path, **variables):
    path.parent.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(path, variables)


def write_official(root):
    """Five images of 6x8. Image n has class n + 1, but for a void first row; the last two are the test set."""
    for number, name in enumerate(["coast_a", "coast_b", "forêt c", "street_d", "street_e"]):
        save(root / "Images" / SCENES / f"{name}.jpg", np.full((6, 8, 3), 40 * number))
        semantic, geometric = np.full((6, 8), number + 1, np.uint16), np.full((6, 8), number % 3 + 1, np.int16)
        semantic[0], geometric[0] = 0, -1
        save_mat(root / "SemanticLabels" / SCENES / f"{name}.mat", S=semantic)
        save_mat(root / "GeoLabels" / SCENES / f"{name}.mat", S=geometric)
    (root / "TestSet1.txt").write_text(f"{SCENES}\\street_e.jpg\n{SCENES}\\street_d.jpg\n")
    return root


def write_plain(root, sizes=((6, 8),) * 5, images="images", masks="masks"):
    """Image n is noise. Its mask has the value n % 3, but for a void first row."""
    for number, size in enumerate(sizes):
        mask = np.full(size, number % 3)
        mask[0] = 255
        save(root / images / f"p{number}.png", np.random.default_rng(number).integers(256, size=(*size, 3)))
        save(root / masks / f"p{number}.png", mask)
    (root / "classes.txt").write_text("sky\ntraffic light\nroad\n")
    return root


def t7(value, numbers=None):
    """Torch7's bytes for numbers, strings, lists, dicts and arrays. `bytes` are taken as written already."""
    numbers = {} if numbers is None else numbers
    if isinstance(value, bytes):
        return value
    if isinstance(value, int | float):
        return struct.pack("<id", 1, value)
    if isinstance(value, str):
        return struct.pack("<i", 2) + _text(value)
    if id(value) in numbers:
        return struct.pack("<2i", 4 if isinstance(value, np.ndarray) else 3, numbers[id(value)])
    number = numbers[id(value)] = 2 * len(numbers) + 1
    if isinstance(value, np.ndarray):
        strides = [stride // value.itemsize for stride in value.strides]
        return t7_tensor(value.ravel("K"), value.shape, strides, number=number)
    items = list(value.items() if isinstance(value, dict) else enumerate(value, 1))
    return struct.pack("<3i", 3, number, len(items)) + b"".join(t7(part, numbers) for item in items for part in item)


def t7_tensor(storage, shape, strides, first=1, length=None, number=1001):
    kind = _TORCH_TYPES[storage.dtype.name]
    tensor = struct.pack(f"<i{2 * len(shape) + 1}q", len(shape), *shape, *strides, first)
    content = struct.pack("<q", len(storage) if length is None else length) + storage.tobytes()
    return t7_object(f"torch.{kind}Tensor", number) + tensor + t7_object(f"torch.{kind}Storage", number + 1) + content


def t7_object(name, number):
    return struct.pack("<2i", 4, number) + _text("V 1") + _text(name)


def _text(text):
    return struct.pack("<i", len(text.encode())) + text.encode()
