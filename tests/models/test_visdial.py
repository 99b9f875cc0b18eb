"""The encoders and decoders."""

from contextlib import ExitStack

import pytest
import torch
from torch.nn.functional import pad

import stoker
from stoker.models.visdial import DialogModel, decay_to_floor
from stoker.models.visdial.decoders import distinct_rows
from tests.datamodules.visdial.files import REFERENCE, visdial

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]
KINDS = [
    ("late_fusion", "disc", "concat", "data_img.h5"),
    ("late_fusion", "gen", "none", None),
    ("late_fusion", "gen", "previous", "data_img_pool5.h5"),
    ("memory", "disc", "previous", "data_img_pool5.h5"),
    ("memory", "gen", "concat", "data_img.h5"),
]


def build(encoder, decoder, history, features):
    data = visdial(REFERENCE, decoder=decoder, history=history, features=features, max_history=40)
    torch.manual_seed(0)
    attention = features == "data_img_pool5.h5"
    return data, DialogModel(data.info, encoder, decoder, history, attention, embedding_size=4, hidden_size=8, layers=2)


@pytest.fixture(scope="module", params=KINDS, ids=lambda kind: "-".join(map(str, kind)))
def pair(request):
    return build(*request.param)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mixed", [False, True])
def test_the_loss_reaches_every_weight(pair, device, mixed):
    data, model = pair
    model.to(device).zero_grad()
    with torch.autocast(device, torch.bfloat16, enabled=mixed):
        loss = model.loss(data.batch("train", [4, 0], device=device))
        with torch.no_grad():
            assert model.evaluate(data.batch("val", [0], device=device))["ranks"].min() >= 1
    loss.backward()
    model.cpu()
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in model.parameters())


@torch.no_grad()
def test_neither_padding_nor_the_rest_of_the_batch_changes_a_score(pair):
    data, model = pair
    batch = data.batch("val", [0, 10])
    for key in batch.keys() & {"ques_fwd", "hist", "options", "option_in", "option_out"}:
        batch[key] = pad(batch[key], (3, 0) if key in ("ques_fwd", "hist") else (0, 3))
    torch.testing.assert_close(model(batch)[:10], model(data.batch("val", [0])))


@torch.no_grad()
def test_no_lstm_runs_in_half_precision_on_the_cpu(pair):
    data, model = pair
    types = set()
    with ExitStack() as hooks, torch.autocast("cpu", torch.bfloat16):
        for lstm in (module for module in model.modules() if isinstance(module, torch.nn.LSTM)):
            hooks.enter_context(lstm.register_forward_hook(lambda module, inputs, output: types.add(output[0].dtype)))
        model(data.batch("val", [0]))
    assert types == {torch.float32}


@torch.no_grad()
def test_the_reported_loss_is_the_training_loss_of_the_whole_split(pair):
    data, model = pair
    parts = [model.evaluate(data.batch("val", indices)) for indices in ([1], [2, 3])]
    rows = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    torch.testing.assert_close(model.score(rows)["loss"].float(), model.loss(data.batch("val", [1, 2, 3])))


@torch.no_grad()
def test_no_round_sees_a_later_one(pair):
    data, model = pair
    batch = data.batch("val", [0])
    before = model(batch)
    for key in batch.keys() & {"ques_fwd", "hist"}:
        batch[key][:, 5:] = 7
    after = model(batch)
    torch.testing.assert_close(after[:5], before[:5])
    assert not torch.equal(after[5:], before[5:])


@torch.no_grad()
def test_a_generative_score_is_the_options_summed_log_likelihood():
    data, model = build(*KINDS[1])
    batch = data.batch("val", [1, 2])
    true_scores = model(batch).gather(1, batch["answer_ind"].view(-1, 1))
    torch.testing.assert_close(-true_scores.sum() / batch["answer_out"].count_nonzero(), model.loss(batch))


@pytest.mark.full("takes several seconds")
def test_the_generative_decoder_learns_to_use_its_context():
    data = visdial(None, decoder="gen", history="none", batch_size=20)
    torch.manual_seed(0)
    model = DialogModel(data.info, decoder="gen", history="none")
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for batch in data.batches("train"):
        optimizer.zero_grad()
        model.loss(batch).backward()
        optimizer.step()
    with torch.no_grad():
        assert model.score(model.evaluate(data.batch("val", range(10))))["mrr"] > 0.25


@torch.no_grad()
def test_ndcg_is_the_mean_over_annotated_rounds_only():
    data, model = build(*KINDS[0])
    batch = data.batch("val", [0, 1, 2])
    best = model(batch).view(3, 10, 100).argmax(-1)
    batch["dense_round"], batch["relevance"] = torch.tensor([3, -1, 7]), torch.zeros(3, 100)
    batch["relevance"][0, best[0, 3]] = batch["relevance"][2, best[2, 7] - 1] = 1
    assert model.score(model.evaluate(batch))["ndcg"] == 0.5


@pytest.mark.parametrize("vocabulary", [3, 9000, 2**31])
def test_distinct_rows_are_exact(vocabulary):
    rows = torch.randint(2, (3000, 12), generator=torch.Generator().manual_seed(0)) * (vocabulary - 1)
    for got, expected in zip(distinct_rows(rows, vocabulary), rows.unique(dim=0, return_inverse=True), strict=True):
        assert torch.equal(got, expected)


def test_the_rate_decays_to_its_floor():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    schedule, rates = decay_to_floor(optimizer, factor=0.5, floor=0.2), []
    for _ in range(4):
        optimizer.step()
        schedule.step()
        rates += schedule.get_last_lr()
    assert rates == [0.5, 0.25, 0.2, 0.2]


def test_a_model_that_does_not_fit_the_data_says_why():
    data = visdial(REFERENCE)
    with pytest.raises(stoker.ConfigError, match="needs convolutional maps or region features"):
        DialogModel(data.info, attention=True)
    with pytest.raises(stoker.ConfigError, match="needs a history"):
        DialogModel(data.info, "memory", history="none")
    with pytest.raises(stoker.ConfigError, match="needs option_in, option_out"):
        DialogModel(data.info, decoder="gen").evaluate(data.batch("val", [0]))
