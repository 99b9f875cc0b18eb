import pytorch_lightning as pl
import torch

import stoker
from tests.toy import QUIET


class Shuffled:
    def __iter__(self):
        return iter(torch.randperm(10).tolist())


class Recorder(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch.tolist()))
        return self.weight * 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def test_a_trainer_resumes_a_sampler_without_a_length_at_its_next_batch(tmp_path):
    def fit(start=None):
        saving = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=0 if start else -1, every_n_train_steps=1)
        loader, model = stoker.Loader(range(10), batch_size=3, sampler=Shuffled(), seed=0), Recorder()
        trainer = pl.Trainer(max_epochs=2, callbacks=saving, **QUIET)
        trainer.fit(model, loader, ckpt_path=start and tmp_path / f"step={start}.ckpt")
        return model.seen

    whole = fit()
    for step in range(1, 7):
        assert fit(step) == whole[step:], step
