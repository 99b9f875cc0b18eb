"""A user's modules, which know nothing of Stoker. They train on the toy data set."""

import lightning.pytorch
import pytorch_lightning
import torch
import torchmetrics
from torch import nn


class Plain:
    """It would fail on an empty batch, and scores in three of the usual ways."""

    def __init__(self, width=8, activation=None, optimizer=None):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(4, width), nn.Dropout(0.2), activation or nn.ReLU(), nn.Linear(width, 2))
        self.loss, self.optimizer = nn.CrossEntropyLoss(), optimizer or torch.optim.Adam
        self.count, self.predictions = torchmetrics.SumMetric(), []

    def forward(self, x):
        return self.network(x)

    def training_step(self, batch):
        self.log("train_loss", loss := self.loss(self(batch["x"]), batch["y"]), on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx, name="val"):
        self.log(f"{name}_loss", self.loss(self(batch["x"]), batch["y"]))
        self.log(f"{name}_size", float(len(batch["y"])), reduce_fx="sum", sync_dist=True)
        self.count(len(batch["y"]))
        self.log(f"{name}_count", self.count)
        self.predictions += batch["index"].tolist()

    def on_validation_epoch_end(self, name="val"):
        self.log_dict({f"{name}_median": float(sorted(self.predictions)[len(self.predictions) // 2])})
        self.log(f"{name}_step", float(self.global_step))
        self.predictions.clear()

    def test_step(self, batch, batch_idx):
        self.validation_step(batch, batch_idx, "test")

    def on_test_epoch_end(self):
        self.on_validation_epoch_end("test")

    def predict_step(self, batch):
        return self(batch["x"]).argmax(1)

    def configure_optimizers(self):
        optimizer = self.optimizer(self.parameters())
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "val_step"}}


class Net(Plain, pytorch_lightning.LightningModule):
    pass


class OtherNet(Plain, lightning.pytorch.LightningModule):
    def __init__(self, width=8, activation=None, optimizer=None):
        super().__init__(width, activation, optimizer)
        self.save_hyperparameters()

    def configure_callbacks(self):
        return lightning.pytorch.callbacks.EarlyStopping("val_loss", patience=100)


class Tuples(lightning.pytorch.LightningModule):
    """It makes its layer late, steps its own optimiser, and does not validate."""

    def __init__(self, info):
        super().__init__()
        self.automatic_optimization = False

    def setup(self, stage):
        self.layer = nn.Linear(4, 2)

    def training_step(self, batch, batch_idx):
        x, y = batch
        self.optimizers().zero_grad()
        self.manual_backward(nn.functional.cross_entropy(self.layer(x), y))
        self.optimizers().step()

    def predict_step(self, batch, batch_idx):
        return {"logits": self.layer(batch[0])}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Unscheduled(Net):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Pairs(Net):
    def predict_step(self, batch):
        return batch["index"] * 2, [{"x": row} for row in batch["x"]]
