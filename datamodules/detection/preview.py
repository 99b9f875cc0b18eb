"""The annotated objects, moved onto each view so that a preview shows them by name."""

import numpy as np

import stoker


def object_names(classes: list[str], labels: list[int], difficult: list[bool], crowd: list[bool]) -> list[str]:
    each = zip(labels, difficult, crowd, strict=True)
    return [classes[label] + (" (crowd)" if is_crowd else " (difficult)" * hard) for label, hard, is_crowd in each]


def add_objects(sample: stoker.Sample, classes: list[str]) -> None:
    """Add `objects` and `objects_names`, but not to a view that was cropped or warped: only proposals follow that."""
    if not {"gt_boxes", "gt_labels", "gt_difficult", "size", "rois"} <= sample.keys():
        return
    size = _size(sample["size"].tolist())
    labels = sample["gt_labels"].numpy()
    real = labels >= 0
    objects = stoker.Boxes(sample["gt_boxes"].numpy()[real], size)
    hard = sample["gt_difficult"].numpy()[real].tolist()
    crowd = sample["gt_crowd"].numpy()[real].tolist() if "gt_crowd" in sample else [False] * len(hard)
    names = object_names(classes, labels[real].tolist(), hard, crowd)
    originals = sample["roi_originals" if "roi_originals" in sample else "rois"].numpy()
    for view in sample.get("views", [sample]):
        if "image" not in view or "rois" not in view:
            continue
        shown = view.raw("image").size if view is sample else _size(view["size"].tolist())
        window = stoker.Window.resize(size, shown)
        if view.get("flipped", False):
            window = window.then(stoker.Window.flip(shown))
        expected = stoker.Boxes(originals, size).warp(window).read().numpy()
        actual = view["rois"].numpy()[: len(expected)]
        has_area = (originals[:, 2:] > originals[:, :2]).all(1)
        if expected.shape == actual.shape and np.allclose(expected[has_area], actual[has_area], atol=0.5):
            view["objects"], view["objects_names"] = objects.warp(window), names


def _size(sides: list[int]) -> stoker.Size:
    height, width = sides
    return height, width
