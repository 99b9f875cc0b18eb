"""Restoring what Lightning's built-in callbacks lose when a run is resumed."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning import callbacks

from stoker.base.errors import ConfigError
from stoker.lightning import checkpoints, lightning_private, resume
from stoker.lightning.datamodule import DataModule


def prepare(trainer: pl.Trainer, data: DataModule, checkpoint: Path) -> None:
    own: list[pl.Callback] = trainer.callbacks  # type: ignore[attr-defined]
    if _all(trainer, callbacks.ModelPruning):
        raise ConfigError(
            "Cannot resume with ModelPruning: Lightning saves no masks, so the pruned weights would grow back.\n"
            "Start a new run from these weights with ckpt=PATH and no resume=."
        )
    for detection in _all(trainer, callbacks.SpikeDetection):
        detection.running = detection.running_mean.to(trainer.strategy.root_device)  # it loads into this other name
    if _all(trainer, callbacks.BatchSizeFinder):
        found = checkpoints.read(checkpoint)["stoker"]["order"].get(resume.GLOBAL_BATCH)
        data.batch_size = found // trainer.world_size if found else data.batch_size
    # They would search again, and replace what the run has trained with.
    own[:] = [one for one in own if not isinstance(one, callbacks.LearningRateFinder | callbacks.BatchSizeFinder)]


def changes_weights_at_end(trainer: pl.Trainer) -> bool:
    """Whether this is the last epoch, after which `StochasticWeightAveraging` puts its average into the model."""
    return any(
        trainer.current_epoch == one.swa_end and not one.pl_module_contains_batch_norm(trainer.lightning_module)
        for one in _all(trainer, callbacks.StochasticWeightAveraging)
    )


class Restorer(pl.Callback):
    """Repeats what those callbacks set up when an epoch starts, which a resumed run may be past."""

    def __init__(self) -> None:
        self._finetuned: pl.LightningModule | None = None
        self._saved: dict[str, Any] = {}

    def state_dict(self) -> dict[str, Any]:
        if (model := self._finetuned) is None:
            return {}
        norms = [(name, module) for name, module in model.named_modules() if hasattr(module, "track_running_stats")]
        trained = {name: parameter.requires_grad for name, parameter in model.named_parameters()}
        return {"trained": trained, "tracked": {name: module.track_running_stats for name, module in norms}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if _all(trainer, callbacks.BaseFinetuning):
            self._finetuned = pl_module
            for name, is_trained in self._saved.get("trained", {}).items():
                pl_module.get_parameter(name).requires_grad_(is_trained)
            for name, is_tracked in self._saved.get("tracked", {}).items():
                pl_module.get_submodule(name).track_running_stats = is_tracked
        for scheduler in _all(trainer, callbacks.GradientAccumulationScheduler):
            scheduler.on_train_epoch_start(trainer)
        for averaging in _all(trainer, callbacks.StochasticWeightAveraging):
            if lightning_private.awaits_its_scheduler(averaging) and trainer.current_epoch <= averaging.swa_end:
                groups = trainer.optimizers[0].param_groups
                rates = [group["lr"] for group in groups]
                averaging.on_train_epoch_start(trainer, pl_module)  # its scheduler takes a step when it is made
                for group, rate in zip(groups, rates, strict=True):
                    group["lr"] = rate


def _all(trainer: pl.Trainer, kind: type[pl.Callback]) -> list[Any]:
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]  # type: ignore[attr-defined]
