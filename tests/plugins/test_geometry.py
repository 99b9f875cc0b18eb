import numpy as np
import PIL.Image
import pytest

import stoker
from stoker.plugins.geometry import Resize


@pytest.mark.parametrize("size", [(23, 31), (60, 80), (150, 100)])
def test_a_bicubic_resize_is_pillows_from_a_file_or_from_memory(size, tmp_path):
    pixels = np.random.default_rng(0).integers(64, 192, (60, 80, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / "a.png")
    expected = np.asarray(PIL.Image.fromarray(pixels).resize(size[::-1], PIL.Image.BICUBIC), int)
    for image in (stoker.Image(pixels), stoker.Image.open(tmp_path / "a.png")):
        (batch,) = stoker.Loader([image], [Resize(size, "bicubic")], num_workers=0)
        assert np.abs(batch[0].permute(1, 2, 0).numpy() - expected).max() <= 1
