"""Every default model, in half precision."""

import pytest
import torch
from pytorch_lightning.plugins import HalfPrecision

import stoker
from stoker.models import detection, sequential, siftflow, ucf101, visdial

MODELS = {
    "detection": detection.Small,
    "sequential": sequential.LSTM,
    "siftflow": siftflow.Small,
    "ucf101": ucf101.Small,
    "visdial": visdial.DialogModel,
}


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("dataset", MODELS)
@pytest.mark.parametrize("mixed", [True, False])
def test_each_model_trains_in_bfloat16(dataset, mixed):
    data = stoker.load(dataset)
    model = MODELS[dataset](data.info).to(torch.float32 if mixed else torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        loss = model.loss(data.batch("train", [0, 1]))
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_labels_that_are_stored_as_integers_bear_true_bfloat16():
    data, precision = stoker.load("sequential"), HalfPrecision("bf16-true")
    model, batch = precision.convert_module(sequential.LSTM(data.info)), data.batch("train", [0, 1])
    assert model.loss(precision.convert_input({**batch, "labels": batch["labels"].long()})).isfinite()


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("dataset", ["detection", "sequential"])
def test_boxes_and_labels_are_never_rounded_silently(dataset):
    data, precision = stoker.load(dataset), HalfPrecision("bf16-true")
    model = precision.convert_module(MODELS[dataset](data.info))
    batch = data.batch("train", [0, 1])
    with pytest.raises(stoker.ConfigError, match="Use bf16-mixed"):
        model.loss(precision.convert_input({**batch, "labels": batch["labels"].float()}))
