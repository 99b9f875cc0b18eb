"""The steps that run on the device. The `meta` device has no values, so it fails wherever the host would wait."""

import numpy as np
import pytest
import torch

import stoker
from stoker.plugins.color import ColorJitter
from stoker.plugins.normalize import BatchStandardize, Normalize


def jitter(stage, **amounts):
    step = ColorJitter(**amounts)
    step.stage = stage
    return step


def batch_of(pixels, steps, device=None):
    kind = stoker.Image if pixels.ndim == 4 else stoker.Video
    (batch,) = stoker.Loader(list(map(kind, pixels)), steps, len(pixels), num_workers=0, seed=0, device=device)
    return batch


def noise(*shape):
    return torch.from_numpy(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))


@pytest.mark.parametrize("shape", [(16, 3, 9, 7), (16, 3, 2, 9, 7)], ids=["images", "clips"])
@pytest.mark.parametrize("names", [["brightness"], ["contrast"], ["saturation"], ["hue"], ["hue", "contrast"]])
def test_a_whole_batch_is_jittered_as_torchvision_jitters_each_row(shape, names):
    amounts = dict.fromkeys(names, 0.4) | {"p": 0.8}
    for pixels, tolerance in ((noise(*shape), 2), (noise(*shape) / 255, 1e-4)):
        late, early = (batch_of(pixels, [jitter(stage, **amounts)]).float() for stage in ("device", "sample"))
        assert not torch.equal(early, pixels.float())
        torch.testing.assert_close(late, early, rtol=0, atol=tolerance)


@pytest.mark.parametrize("reverses", [False, True])
def test_the_devices_way_to_normalise_gives_the_cpus_values(reverses):
    pixels, terms = noise(2, 3, 4, 5, 6), torch.tensor([[0.1, 0.2, 0.3], [-1, -2, -3]], dtype=torch.float64)
    torch.testing.assert_close(
        stoker.to_floats(pixels.short(), -4, terms, reverses), stoker.to_floats(pixels, -4, terms, reverses)
    )


def test_no_step_asks_the_device_for_a_value():
    steps = [jitter("device", brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1), Normalize(9), BatchStandardize()]
    batch = batch_of(noise(8, 3, 9, 7), steps, "meta")
    assert (batch.is_meta, batch.dtype, batch.shape) == (True, torch.float32, (8, 3, 9, 7))
