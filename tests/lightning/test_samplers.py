"""A `Loader` with the user's own sampler, under a `Trainer`."""

import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import BatchSampler, RandomSampler

import stoker


class Recorder(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen.append(batch.tolist())
        return self.weight * 1

    def predict_step(self, batch):
        return batch.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return pl.Trainer(accelerator="cpu", enable_checkpointing="callbacks" in options, **quiet, **options)


@pytest.mark.parametrize("limit", [None, 2])
@pytest.mark.parametrize("has_generator", [False, True])
def test_training_resumes_from_each_step_of_an_epoch(has_generator, limit, tmp_path):
    def fit(step=None, **options):
        generator = torch.Generator().manual_seed(1) if has_generator else None
        loader = stoker.Loader(range(9), (), 3, sampler=RandomSampler(range(9), generator=generator), num_workers=0)
        checkpoint = step and tmp_path / f"step={step}.ckpt"
        trainer(max_epochs=2, limit_train_batches=limit, **options).fit(
            model := Recorder(), loader, ckpt_path=checkpoint
        )
        return model.seen

    whole = fit(callbacks=[pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)])
    assert [fit(step) for step in (1, 2, 3)] == [whole[step:] for step in (1, 2, 3)]


def test_predicting_covers_every_batch_of_a_batch_sampler():
    loader = stoker.Loader(range(7), batch_sampler=BatchSampler(range(7), 3, False), num_workers=0)
    assert trainer().predict(Recorder(), loader) == [[0, 1, 2], [3, 4, 5], [6]]
