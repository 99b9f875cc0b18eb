import os
import re
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest

from tests.commands import REPOSITORY


@pytest.mark.full("needs pretrained weights")
def test_the_hugging_face_example_learns(tmp_path):
    rng = np.random.default_rng(0)
    for channel, name in enumerate(("red", "green")):
        (folder := tmp_path / "photos" / name).mkdir(parents=True)
        for number, pixels in enumerate(rng.integers(100, size=(16, 48, 64, 3), dtype=np.uint8)):
            pixels[..., channel] += 150
            PIL.Image.fromarray(pixels).save(folder / f"{number}.jpg")
    command = [sys.executable, REPOSITORY / "examples/huggingface.py", tmp_path / "photos"]
    environment = os.environ | {"HF_DATASETS_CACHE": str(tmp_path / "cache"), "HF_DATASETS_OFFLINE": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    first, _, last = map(float, re.findall(r"loss (\S+)", done.stdout))
    assert last < first / 2
