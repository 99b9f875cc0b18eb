"""Whole runs, from the command line, and the benchmark's peer."""

import json

import pytest
import torch
from torch.utils.data import default_collate

import stoker
from benchmarks.workloads import visdial as workload
from tests.datamodules.visdial.files import REFERENCE, visdial, write_raw

ALONE = "loader.num_workers=0"


def ranks_of(run):
    entries = json.loads((run.folder / "ranks.json").read_text())
    assert all(sorted(entry["ranks"]) == list(range(1, 101)) for entry in entries)
    return entries


@pytest.mark.full("runs whole commands")
def test_the_demo_is_learnt_and_the_ranks_file_agrees_with_the_score(cli):
    trained = cli("dataset=visdial", "trainer.max_epochs=2", "dataset.max_history=10", ALONE)
    assert trained.metrics["val/mrr"] > 0.6
    assert trained.metrics["val/ndcg"] > 0.7
    entries = ranks_of(cli("task=predict", "task.split=val", f"resume={trained.folder}", "ckpt=last"))
    val = stoker.load("visdial").batch("val", range(100))
    assert [(e["image_id"], e["round_id"]) for e in entries] == [
        (image_id, turn) for image_id in val["image_id"].tolist() for turn in range(1, 11)
    ]
    ranks = torch.tensor([entry["ranks"] for entry in entries]).gather(1, val["answer_ind"].view(-1, 1))
    assert abs(ranks.double().reciprocal().mean() - trained.metrics["val/mrr"]) < 1e-6


@pytest.mark.full("runs whole commands")
def test_a_run_on_raw_json_scores_val_and_predicts_the_last_test_rounds_without_train(cli, tmp_path):
    root = tmp_path / "data"
    root.mkdir()
    trained = cli(
        "dataset=visdial", f"dataset.root={write_raw(root)}", "dataset.decoder=gen", "trainer.max_steps=1", ALONE
    )
    (root / "visdial_1.0_train.json").unlink()
    assert cli("task=test", f"resume={trained.folder}").metrics["val/mrr"] == trained.metrics["val/mrr"]
    entries = ranks_of(cli("task=predict", f"resume={trained.folder}"))
    assert [(entry["image_id"], entry["round_id"]) for entry in entries] == [(300, 1), (301, 2), (302, 3), (303, 4)]


def test_a_preset_trains(cli):
    small = ("model.hidden_size=8", "model.embedding_size=4", "trainer.max_steps=1", ALONE)
    run = cli("experiment=visdial_mn_att", f"dataset.root={REFERENCE}", "dataset.features=data_img_pool5.h5", *small)
    assert run.result["samples"] == {"val": 12}


def test_real_dialogs_have_their_true_answers_among_the_options_and_their_relevances(real):
    files = {"train": "visdial_1.0_val_crowdsourced.json", "val": "visdial_1.0_val_crowdsourced.json"}
    data = visdial(real / "visdial", files=files | {"dense": "visdial_1.0_val_dense_annotations_crowdsourced.json"})
    batch = data.batch("val", range(97))
    true = batch["options"][torch.arange(97)[:, None], torch.arange(10), batch["answer_ind"]]
    assert torch.equal(true[..., : batch["answer_in"].shape[-1] - 1], batch["answer_in"][..., 1:])
    assert (batch["dense_round"] >= 0).all() and batch["relevance"].any(1).all()


def test_the_benchmarks_peer_does_the_same_work(tmp_path):
    peer = workload.ArraysInMemory(workload.generate(tmp_path, dialogs=6, answers=200))
    theirs, ours = default_collate([peer[5], peer[0]]), visdial(tmp_path).batch("train", [5, 0])
    assert ours.keys() == theirs.keys()
    for key, value in ours.items():
        width = value.shape[-1]
        kept = theirs[key][..., -width:] if key in ("ques_fwd", "hist") else theirs[key][..., :width]
        torch.testing.assert_close(value, kept)
        assert value.count_nonzero() == theirs[key].count_nonzero()
