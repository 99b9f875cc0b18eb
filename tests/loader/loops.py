"""A user's script: `loops.py LOOP FOLDER RANKS [STOP]` trains three epochs, or to step STOP, from any saved state."""

import json
import os
import sys
from pathlib import Path

import torch

import stoker

EPOCHS, SIZE, GLOBAL_BATCH = 3, 20, 4


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return torch.rand(2), index


def loader_for(ranks, shuffle=True, **options):
    return stoker.Loader(Noisy(), batch_size=GLOBAL_BATCH // ranks, shuffle=shuffle, num_workers=1, **options)


def record(folder, rank, batch, name="seen"):
    with (folder / f"{name}{rank}").open("a") as file:
        print(json.dumps(list(zip(batch[1].tolist(), batch[0].tolist(), strict=True))), file=file)


def own_loop(folder, rank, loader, model, backward, stop):
    saved = folder / f"state{rank}"
    state = torch.load(saved, weights_only=True) if saved.exists() else {"step": 0}
    if step := state["step"]:
        loader.load_state_dict(state["loader"])
    for _ in range(step // len(loader), EPOCHS):
        for batch in loader:
            backward(model(batch[0]).sum())
            record(folder, rank, batch)
            (folder / "seed").write_text(str(loader.state_dict()["order"]["seed"]))
            if (step := step + 1) == stop:
                return torch.save({"step": step, "loader": loader.state_dict()}, saved)
    return None


def torchrun(folder, ranks, stop):
    loader = loader_for(ranks, shard=True)  # before there is a process group
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    own_loop(folder, int(os.environ["RANK"]), loader, model, torch.Tensor.backward, stop)
    torch.distributed.destroy_process_group()


def fabric(folder, ranks, stop):
    from lightning.fabric import Fabric

    fabric = Fabric(accelerator="cpu", devices=ranks)
    fabric.launch()
    loader, model = fabric.setup_dataloaders(loader_for(ranks)), fabric.setup_module(torch.nn.Linear(2, 1))
    own_loop(folder, fabric.global_rank, loader, model, fabric.backward, stop)
    fabric.barrier()


def trainer(folder, ranks, stop):
    import pytorch_lightning as pl

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            record(folder, self.global_rank, batch)
            (folder / "seed").write_text(str(self.trainer.train_dataloader.seed))
            return self.layer(batch[0]).sum()

        def validation_step(self, batch):
            assert len(batch[1]) == GLOBAL_BATCH // ranks

        def predict_step(self, batch):
            record(folder, self.global_rank, batch, "predicted")

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    saved = folder / "last.ckpt"
    saving = pl.callbacks.ModelCheckpoint(folder, "last", every_n_train_steps=1, enable_version_counter=False)
    options = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "callbacks": saving}
    trainer = pl.Trainer(devices=ranks, max_epochs=EPOCHS, max_steps=stop, **options)
    trainer.fit(Model(), loader_for(ranks), loader_for(ranks, False), ckpt_path=saved if saved.exists() else None)
    if stop < 0:
        trainer.predict(Model(), loader_for(ranks, False))


if __name__ == "__main__":
    loop, folder, ranks, stop = [*sys.argv[1:], "-1"][:4]
    torch.manual_seed(os.getpid())  # the ranks must still agree on one order
    {"torchrun": torchrun, "fabric": fabric, "trainer": trainer}[loop](Path(folder), int(ranks), int(stop))
