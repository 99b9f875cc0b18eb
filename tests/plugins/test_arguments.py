import numpy as np
import pytest

import stoker
from stoker.datamodules.ucf101 import UCF101
from stoker.plugins.clips import Clip
from stoker.plugins.geometry import HorizontalFlip, RandomResizedCrop, Resize
from stoker.plugins.views import Fit


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Clip(start="centre"), "Clip.start: got 'centre'; expected 'random' or 'center'"),
        (lambda: Clip(0), "Clip.length: got 0"),
        (lambda: HorizontalFlip(p=50), "HorizontalFlip.p: got 50"),
        (lambda: UCF101(fold="first"), "UCF101.fold: got 'first'"),
        (lambda: RandomResizedCrop(8, scale=(1, 0.5)), "RandomResizedCrop.scale: .*the lower bound first"),
        (lambda: Fit((10**6, 10**6)), "Fit.size: .*the limit of"),
    ],
)
def test_arguments_from_python_are_checked_as_those_from_yaml_are(make, message):
    with pytest.raises(stoker.ConfigError, match=message):
        make()


def test_lists_and_numpy_numbers_become_the_declared_types():
    assert Resize([3, np.int64(4)]).size == (3, 4)
