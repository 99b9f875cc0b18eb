"""`task=export`."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import stoker

pytestmark = pytest.mark.usefixtures("without_workers")

HUGE = """
import torch
from stoker.models.images import ImageClassifier

class Huge(ImageClassifier):
    def __init__(self, info, **options):
        super().__init__(info, **options)
        self.table = torch.nn.Buffer(torch.ones(len(info.classes), 94_000_000), persistent=False)

    def forward(self, image):
        logits = super().forward(image)
        return logits + self.table[:, (logits[0, 0].abs() * 1000).long()[None]][:, 0]
"""


@pytest.mark.full("exporting is slow")
def test_an_exported_model_takes_bytes_of_any_batch_size_without_stoker(cli, demo_run):
    export = cli(f"resume={demo_run('images').folder}", "task=export")
    description, model = (
        json.loads((export.folder / "model.json").read_text()),
        stoker.load_run(demo_run("images").folder),
    )
    assert description["classes"] == model.classes
    (image,) = description["inputs"]
    assert (image["name"], image["dtype"], image["shape"]) == ("image", "uint8", ["batch", 3, 224, 224])
    assert "EXIF" in image["reading"] and "antialias=True" in image["resizing"]
    program = """
import sys, torch
sys.modules["stoker"] = None
pixels = torch.arange(5 * 3 * 224 * 224).reshape(5, 3, 224, 224).div(3000).byte()
print(torch.export.load("model.pt2").module()(pixels).softmax(1).amax(1).tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=export.folder, text=True)
    pixels = torch.arange(5 * 3 * 224 * 224).reshape(5, 3, 224, 224).div(3000).byte()
    assert json.loads(printed) == pytest.approx([own["confidence"] for own in model.predict(list(pixels))], abs=1e-4)


@pytest.mark.full("exporting is slow")
@pytest.mark.parametrize(("name", "onnx"), [("ucf101", False), ("siftflow", False), ("images", True)])
def test_other_models_and_onnx_are_exported(cli, demo_run, name, onnx):
    export = cli(f"resume={demo_run(name).folder}", "task=export", f"task.onnx={onnx}")
    assert max(export.metrics.values()) < 1e-3
    assert (export.folder / "model.onnx").exists() == onnx


@pytest.mark.full("writes 4 GB")
def test_a_model_above_2_gb_is_exported_to_onnx(cli, demo_run, tmp_path):
    (tmp_path / "huge.py").write_text(HUGE)
    export = cli(f"resume={demo_run('images').folder}", "task=export", "task.onnx=true", "model._target_=huge.Huge")
    assert (export.folder / "model.onnx.data").stat().st_size > 2**31
    session = pytest.importorskip("onnxruntime").InferenceSession(export.folder / "model.onnx")
    assert session.run(None, {"image": np.zeros((5, 3, 224, 224), np.uint8)})[0].shape == (5, 6)
    shutil.rmtree(export.folder)


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize("name", ["sequential", "visdial", "detection"])
def test_a_model_that_cannot_be_exported_says_why_and_leaves_no_file(cli, demo_run, tmp_path, name):
    output = cli.error(f"resume={demo_run(name).folder}", "task=export")
    assert "cannot be exported" in output.splitlines()[-1]
    assert len(output) < 2000 and "SymNode" not in output
    assert not list(tmp_path.rglob("model.*"))
