"""`model=custom`: anybody's `LightningModule` in the place of a `stoker.Model`.

The trainer gets the module itself, so all of its hooks run and its checkpoints are its own. The tasks get a
`CustomModel`, which holds what the module has logged and predicted.

Every rank evaluates all samples. However the module computes its scores, they are then those of one device.
"""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import pytorch_lightning as pl
import torch
from torchmetrics import Metric
from torchmetrics.metric import jit_distributed_available

from stoker.base import ranks
from stoker.base.arguments import check_value
from stoker.base.errors import ConfigError
from stoker.base.info import Info
from stoker.config.instantiate import check_names, instantiate_nested, locate
from stoker.lightning import checkpoints, lightning_private
from stoker.lightning.model import Model, Rows

KEYWORDS = {"_batch_": list[str] | None, "_monitor_": str | None, "_monitor_mode_": Literal["min", "max"] | None}


def is_custom(config: Mapping[str, Any], step: str = "training_step") -> bool:
    """Whether this `model` section names a `LightningModule` that is no `stoker.Model`. It must define `step`."""
    kind = locate(config.get("_target_"), "model._target_")
    if not isinstance(kind, type) or issubclass(kind, Model):
        return not isinstance(kind, type) and "_batch_" in config
    if getattr(_lightning_base(kind), step) is getattr(kind, step):
        raise ConfigError(f"model._target_: {kind.__name__} has no {step}. Name a class of your own that has one.")
    check_names(kind, {key: config[key] for key in config.keys() - {"_target_", *KEYWORDS}}, "model", {"info": None})
    _, monitor, mode = (check_value(config.get(key), own, f"model.{key}") for key, own in KEYWORDS.items())
    if bool(monitor) != bool(mode):
        raise ConfigError("Give model._monitor_ and model._monitor_mode_ together, such as val_acc and max.")
    return True


def _lightning_base(kind: type) -> type:
    if not (bases := [base for base in kind.__mro__ if base.__name__ == "LightningModule"]):
        raise ConfigError(f"model._target_: {kind.__name__} must subclass LightningModule or stoker.Model.")
    return bases[-1]


def unwrapping(method: Callable[..., Any]) -> Callable[..., Any]:
    """A trainer's method, such as `fit`, that takes a `CustomModel` for its module."""
    return lambda model=None, *rest, **options: method(
        model.module if isinstance(model, CustomModel) else model, *rest, **options
    )


class CustomModel(Model):
    """The tasks' view of the user's `module`."""

    def __init__(self, config: Mapping[str, Any], info: Info, checkpoint: Path | None) -> None:
        super().__init__(info)
        self.monitor, self.monitor_mode = config.get("_monitor_") or "val/loss", config.get("_monitor_mode_") or "min"
        self.entries: Sequence[str] | None = config.get("_batch_")
        self.index = torch.empty(0)
        """Of the latest batch."""
        self._unloaded = checkpoint
        facts = {"info": info} if "info" in inspect.signature(locate(config["_target_"], "model")).parameters else {}
        module = instantiate_nested({key: config[key] for key in config if key not in KEYWORDS}, "model", **facts)
        kind, base = type(module), _lightning_base(type(module))
        # Each package's trainer takes only its own modules. This puts the methods of ours before those of the other.
        both = type("Both", tuple(dict.fromkeys((pl.LightningModule, base))), {})
        module.__class__ = type(kind.__name__, (_Hooks, kind, both), {})
        vars(module)["_stoker"] = self  # not as a submodule
        self.module: Any = module
        self.forward = module.forward  # type: ignore[method-assign]
        try:
            self.load()
        except ConfigError:
            if kind.setup is base.setup:  # type: ignore[attr-defined]  # or it may yet make its layers
                raise

    def load(self) -> None:
        if self._unloaded:
            self.module.configure_model()
            self.module.on_load_checkpoint(checkpoints.read(self._unloaded))
            checkpoints.load_weights(self.module, self._unloaded, self.info.get("classes"))
            self._unloaded = None

    def setup(self, stage: str) -> None:
        self.module.setup(stage)

    def eval(self) -> Self:
        self.load()  # for a task that uses no trainer, and so would not notice weights that did not fit
        return super().eval()

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        raise ConfigError("model=custom has no loss of Stoker's. Train it with run.trainer().fit.")

    def evaluate(self, batch: dict[str, Any]) -> Rows:
        return {}

    def predict(self, batch: dict[str, Any]) -> Rows:
        given = self.module.on_after_batch_transfer(self.module.on_before_batch_transfer(batch, 0), 0)
        step = self.module.predict_step
        return self._as_rows(step(given, 0) if len(inspect.signature(step).parameters) > 1 else step(given))

    def keep(self, outputs: Any) -> None:
        self._keep({"index": self.index}, self._as_rows(outputs))

    def _as_rows(self, outputs: Any) -> Rows:
        if isinstance(outputs, tuple):
            outputs = {f"prediction_{number}": column for number, column in enumerate(outputs)}
        rows = outputs if isinstance(outputs, Mapping) else {"prediction": outputs}
        for name, column in rows.items():
            if (len(column) if isinstance(column, list) else [*getattr(column, "shape", ()), -1][0]) != len(self.index):
                raise ConfigError(f"The model's predict_step must give a row for each sample, and its {name} does not.")
        return rows


class _Hooks(pl.LightningModule):
    """What comes before the module's own methods."""

    _stoker: CustomModel

    def configure_callbacks(self) -> list[pl.Callback]:
        own = super().configure_callbacks()
        return [_Recorder(self._stoker), *(own if isinstance(own, Sequence) else [own] if own else [])]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if data := getattr(self.trainer, "datamodule", None):
            data.shards_evaluation = stage == "predict"
        self._stoker.load()

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        self._stoker.index = batch["index"]
        if entries := self._stoker.entries:
            if self.training and (missing := [name for name in entries if name not in batch]):
                raise ConfigError(f"model._batch_: a batch has no {missing[0]}. It has {', '.join(batch)}.")
            batch = tuple(map(batch.get, entries))  # new data has no labels
        return super().on_before_batch_transfer(batch, dataloader_idx)

    def log(self, *arguments: Any, **options: Any) -> None:
        if self.trainer.evaluating or self.trainer.sanity_checking:
            options |= {"sync_dist": False, "batch_size": options.get("batch_size") or len(self._stoker.index)}
        super().log(*arguments, **options)

    def on_train_epoch_end(self) -> None:
        """Lightning would step `ReduceLROnPlateau` after the checkpoint, and not in a resumed epoch."""
        super().on_train_epoch_end()
        lightning_private.step_plateau_schedulers(self.trainer)
        self._stepped_in = self.current_epoch

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if metric is None or vars(self).get("_stepped_in") != self.current_epoch:
            super().lr_scheduler_step(scheduler, metric)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if given := checkpoint.get("hyper_parameters"):  # objects would keep it from being read without running code
            checkpoint["hyper_parameters"] = json.loads(json.dumps(given, default=lambda _: None))
        super().on_save_checkpoint(checkpoint)


class _Recorder(pl.Callback):
    """Fills a `CustomModel`'s scores, samples and predictions."""

    def __init__(self, model: CustomModel) -> None:
        self._model, self._count = model, 0
        self._earlier: dict[str, Any] = {}

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._count, self._earlier = 0, dict(trainer.callback_metrics)
        _sync_metrics(pl_module, bool)

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._count += len(self._model.index)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        _sync_metrics(pl_module, jit_distributed_available)
        if not trainer.sanity_checking:
            self._model.samples["test" if trainer.testing else "val"] = self._count
            logged = trainer.callback_metrics.items()
            self._note({name: own for name, own in logged if own is not self._earlier.get(name)})
            scores, monitor = self._model.scores, self._model.monitor
            if monitor not in scores and monitor != Model.monitor and trainer.state.fn == "fit":
                raise ConfigError(f"model._monitor_ is {monitor}. It must be one of {', '.join(scores)}.")

    on_test_start, on_test_batch_end, on_test_end = on_validation_start, on_validation_batch_end, on_validation_end

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._note(trainer.callback_metrics)

    def _note(self, logged: Mapping[str, Any]) -> None:
        scores = {name: float(own) for name, own in logged.items()}
        if "val_loss" in scores:
            scores.setdefault(Model.monitor, scores["val_loss"])
        self._model.scores.update(ranks.gather(scores)[0])  # all ranks must agree on the best

    def on_predict_batch_end(self, trainer: pl.Trainer, pl_module: Any, outputs: Any, *_: Any, **__: Any) -> None:
        self._model.keep(outputs)

    def on_predict_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._model.on_predict_epoch_end()


def _sync_metrics(module: torch.nn.Module, is_distributed: Callable[[], bool]) -> None:
    for metric in module.modules():
        if isinstance(metric, Metric):
            metric.distributed_available_fn = is_distributed
