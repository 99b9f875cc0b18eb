"""One folder in the forms that it may take, and what must be equal in all of them."""

import itertools
import tarfile
import zipfile

import numpy as np
import PIL.Image

import stoker
from stoker.sources.source import fingerprint

SMALL = {
    "images": ["dataset.transforms.train.random_resized_crop.size=32", "loader.batch_size=8"],
    "ucf101": ["dataset.transforms.train.clip.length=8", "loader.batch_size=4"],
}


def pack(folder, target, top="", compression=zipfile.ZIP_STORED, part=slice(None)):
    """In reverse order, since an archive's order must not matter."""
    files = sorted((file for file in folder.rglob("[!.]*") if file.is_file()), reverse=True)[part]
    names = {f"{top}{file.relative_to(folder)}": file for file in files}
    target.parent.mkdir(exist_ok=True)
    if target.suffix == ".zip":
        with zipfile.ZipFile(target, "w", compression, compresslevel=1) as archive:
            for name, file in names.items():
                archive.write(file, name)
    else:
        mode = {".tar": "w", ".gz": "w:gz", ".xz": "w:xz", ".bz2": "w:bz2"}[target.suffix]
        with tarfile.open(target, mode, **({"compresslevel": 1} if mode == "w:gz" else {})) as archive:
            for name, file in names.items():
                archive.add(file, name)
    return target


def shard(folder, target):
    for number in range(3):
        pack(folder, target / f"part-{number}.tar", part=slice(number, None, 3))
    (target / "README.txt").write_text("Three shards.")
    return target


def photographs(folder, count=8, seed=0):
    """Uncompressed, so that other pixels give a file of the same size."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        (folder / ("cat", "café")[number % 2]).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(20, 24, 3), dtype=np.uint8)
        PIL.Image.fromarray(pixels).save(folder / ("cat", "café")[number % 2] / f"{number}.bmp")
    return folder


def load(dataset, root, *overrides):
    given = [f"dataset.root={root}"] if root else []
    return stoker.load(dataset, *SMALL.get(dataset, []), *given, "loader.num_workers=0", *overrides)


def images(root, *overrides):
    return load("images", root, "dataset.val_fraction=0", *overrides)


def seen(data):
    """Batches, and all that a resumed run compares."""
    splits = [split for split in ("train", "val") if data.has_split(split)]
    batches = [list(itertools.islice(data.batches(split, 1), 2)) for split in splits]
    data.close()
    return batches, fingerprint(data.source("train")), repr(dict(data.info))


def contents(root):
    return {str(file.relative_to(root)): file.read_bytes() for file in stoker.read_ahead(root.glob("*/*"))}
