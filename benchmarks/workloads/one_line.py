"""The one changed line: the same data set goes to `DataLoader`, and to `stoker.Loader` with its defaults."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import TensorDataset
from torchvision.datasets import ImageFolder

import stoker
from benchmarks import recipes
from benchmarks.data import files, photographs
from benchmarks.specialists import augmentation
from benchmarks.specialists.photographs import peers
from benchmarks.workload import Peer, Workload

FILES = 3200


def prepare(scratch: Path, data: Path | None) -> Workload:
    """The folder's name is the recipe's. One that ends in `_bytes` is measured against specialists."""
    name = scratch.name
    if name == "small_samples":
        peer = {"DataLoader": Peer(_rows, workers=0)}
        rows = "60,000 rows of 784 floats"
        return Workload("", [], 256, peer, rows, loader=partial(_loader, _rows), floor=_copy_rows)
    originals = photographs.found(scratch, data, FILES)
    paths = files.repeated(originals, FILES, scratch / "files")
    if name.endswith("_bytes"):
        others = peers(paths, *augmentation.RECIPES[name.removesuffix("_bytes")])
    else:
        others = {"DataLoader": Peer(partial(_folder, scratch, False), imports=["benchmarks.recipes"])}
    return Workload(
        dataset="",
        overrides=[],
        batch_size=32,
        peers=others,
        files=f"{len(originals):,} {'real' if data else 'generated'} photographs, repeated to {FILES:,}",
        floor=partial(photographs.decode_only, paths[: FILES // 16]),
        loader=partial(_loader, partial(_folder, scratch, True), persistent=name.endswith("_bytes") or None),
    )


def _rows() -> TensorDataset:
    return TensorDataset(torch.zeros(60_000, 784).add_(0.5), torch.arange(60_000))


def _copy_rows() -> int:
    batch, place = torch.ones(256, 784).numpy(), torch.ones(256, 784).numpy()
    for _ in range(200):
        place[:] = batch
    return 200 * len(batch)


def _folder(scratch: Path, is_stokers: bool) -> Any:
    name = scratch.name
    if name.endswith("_bytes"):
        transform = getattr(recipes, name.removesuffix("_bytes"))(floats=False)
    else:
        transform = recipes.MultiCrop(fuse=is_stokers) if name == "multi_crop" else recipes.RECIPES[name]()
    return ImageFolder(scratch / "files", transform)


def _loader(dataset: Any, batch_size: int, device: str, persistent: bool | None = None, **_: Any) -> tuple[Any, int]:
    data = dataset()
    return stoker.Loader(data, batch_size, True, device=device, persistent_workers=persistent), len(data)
