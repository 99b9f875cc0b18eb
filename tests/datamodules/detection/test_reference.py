"""Against recordings of ContextLocNet's Torch7 loader, allowing for its three known faults.

It replaced the first box with the whole image, scaled and mirrored inclusive corners as if they were edges, and
truncated sizes.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from stoker.plugins.views import Fit

from .voc import annotate, load, save_v5

REFERENCE = Path(__file__).parents[2] / "reference" / "detection"
IMAGES = ("landscape", "portrait", "wide")


@pytest.fixture
def recorded_root(bare):
    (bare / "proposals").mkdir()
    for name in IMAGES:
        shutil.copyfile(REFERENCE / f"{name}.jpg", bare / f"JPEGImages/{name}.jpg")
        annotate(bare, name, "")
        save_v5(bare / f"proposals/{name}.mat", {"boxes": np.load(REFERENCE / "inputs.npz")[f"{name}_rois4"]})
    (bare / "ImageSets/Main/test.txt").write_text("\n".join(IMAGES))
    return bare


def test_fitted_sizes_are_the_recorded_ones_rounded_and_always_reach_a_limit():
    recorded = np.load(REFERENCE / "sizes.npz")
    for size, outputs in zip(recorded["input_hw"].tolist(), recorded["output_hw"], strict=True):
        for limit, truncated in zip(recorded["scales"].tolist(), outputs, strict=True):
            fitted = np.array(Fit(limit).window(size, None).size)
            assert set(fitted - truncated) <= {0, 1}
            assert (limit - fitted).min() == 0


@pytest.mark.parametrize("recording", ["eval_rgb_meanstd_4col", "eval_bgr_meanstd_noflip_capped"])
def test_views_match_the_recording(recorded_root, recording):
    options, arrays = json.loads((REFERENCE / f"{recording}.json").read_text()), np.load(REFERENCE / f"{recording}.npz")
    colors, phase = options["normalization"], options["phase_options"]
    unit = colors["scale"] / 255
    steps = {
        "cap_proposals": {"count": phase["numRoisPerImage"]},
        "normalize": {
            "mean": colors["rgb_mean"],
            "std": colors["rgb_std"],
            "scale": unit,
            "order": colors["channel_order"],
        },
    }
    grey_level = unit / min(colors["rgb_std"])
    for index, name in enumerate(IMAGES):
        for old in options["recorded"][name]["views"]:
            image, rois = (torch.from_numpy(arrays[f"{old['prefix']}__{key}"][0]) for key in ("image", "rois"))
            size = [old["height"], old["width"]]
            geometry = {"resize": {"size": size}, "hflip": {"p": float(old["flipped"])}}
            batch = load(recorded_root, steps | geometry).batch("test", [index])
            (view,) = batch["views"]
            error = (view["image"][0] - image).abs() / grey_level
            assert error.max() < 0.01 if old["scale_index"] == 0 else error.mean() < 6
            assert (view["image"][0].flip(-1) - image).abs().mean() / grey_level > 2 * error.mean()
            # The recorded corner that should have been the far edge is one original pixel short of it.
            across, down = (torch.tensor(size) / batch["size"][0]).flip(0).tolist()
            short = [-across, 0, 0, down] if old["flipped"] else [0, 0, across, down]
            torch.testing.assert_close(view["rois"][0, 2:], rois[1:] + torch.tensor(short), atol=1e-3, rtol=0)
