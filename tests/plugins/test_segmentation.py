"""The default pipelines, and the steps for masks."""

import numpy as np
import torch

import stoker
from stoker.datamodules.siftflow import SiftFlow
from tests.batches import assert_identical
from tests.datamodules.siftflow.files import save, write_plain


def test_training_stretches_each_side_pads_with_the_mean_and_void_and_mirrors_both(tmp_path):
    pixels, labels = np.full((100, 100, 3), 228), np.zeros((100, 100))
    pixels[:, 50:], labels[:, 50:] = 28, 2
    write_plain(tmp_path, [(2, 2)])
    save(tmp_path / "images" / "p0.png", pixels)
    save(tmp_path / "masks" / "p0.png", labels)
    data, extents, leftmost = SiftFlow(tmp_path, val_fraction=0, num_workers=0), [], set()
    for epoch in range(60):
        batch = data.batch("train", [0], epoch)
        (image,), (label,) = batch["image"], batch["label"]
        assert (image.shape, image.dtype, label.dtype) == ((3, 256, 256), torch.float32, torch.int64)
        assert (image[:, label == 255] == 0).all()
        assert (image[:, label == 0] >= 0).all() and (image[:, label == 2] <= 0).all() and image.max() == 100
        extents.append([(label != 255).any(axis).sum() for axis in (1, 0)])
        leftmost.add(int(label[label != 255][0]))
    assert 50 <= np.min(extents) < 60 and 140 < np.max(extents) <= 150
    assert abs(np.corrcoef(np.transpose(extents))[0, 1]) < 0.4 and leftmost == {0, 2}


def test_batches_are_the_same_from_the_class_from_load_and_for_any_cache_or_workers(tmp_path):
    root = write_plain(tmp_path / "data", [(200, 300), (280, 190), (64, 64)] * 2)
    uncached = SiftFlow(root, cache=False, cache_dir=tmp_path / "cache", num_workers=0, batch_size=2)
    expected = list(uncached.batches("train", 1))
    assert not (tmp_path / "cache" / "media").exists()
    for overrides in (["loader.num_workers=2"], ["loader.num_workers=1", "loader.mode=processes"]):
        data = stoker.load(
            "siftflow", f"dataset.root={root}", "loader.batch_size=2", f"cache.dir={tmp_path}/cache", *overrides
        )
        assert_identical(list(data.batches("train", 1)), expected)
        data.close()
    assert len(list((tmp_path / "cache" / "media").glob("??/*"))) >= 10


def test_evaluation_pads_images_of_differing_sizes_and_gives_each_size(tmp_path):
    sizes = [(6, 8), (9, 4), (3, 3)]
    data = SiftFlow(write_plain(tmp_path, sizes, "test/images", "test/masks"), num_workers=0)
    (batch,) = data.batches("test")
    assert batch["image"].shape == (3, 3, 9, 8) and batch["size"].tolist() == [list(size) for size in sizes]
    for row, (height, width) in enumerate(sizes):
        alone = data.batch("test", [row])
        for key, fill in (("image", 0), ("label", 255)):
            padded = torch.nn.functional.pad(alone[key][0], (0, 8 - width, 0, 9 - height), value=fill)
            assert torch.equal(batch[key][row], padded)


def test_one_labelled_pixel_keeps_any_one_and_leaves_a_void_mask_void(tmp_path):
    write_plain(tmp_path, [(2, 3)] * 2)
    save(tmp_path / "masks" / "p0.png", [[255, 0, 255], [1, 255, 2]])
    save(tmp_path / "masks" / "p1.png", np.full((2, 3), 255))
    data = SiftFlow(tmp_path, val_fraction=0, num_workers=0, transforms={"train": {"one_labelled_pixel": {}}})
    kept = set()
    for epoch in range(30):
        sparse, void = data.batch("train", [0, 1], epoch)["label"]
        ((row, column),) = (sparse != 255).nonzero().tolist()
        kept.add((row, column, int(sparse[row, column])))
        assert (void == 255).all()
    assert kept == {(0, 1, 0), (1, 0, 1), (1, 2, 2)}
