"""Lightning's `Trainer` from the `trainer` and `logger` config."""

import logging
import sys
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning.callbacks import LambdaCallback, RichProgressBar
from pytorch_lightning.strategies import DDPStrategy

from stoker.base import ranks
from stoker.base.arguments import check_value
from stoker.config.instantiate import call, instantiate_nested
from stoker.lightning import cluster, lightning_private
from stoker.lightning.checkpoints import AtomicWrites
from stoker.lightning.custom import unwrapping
from stoker.lightning.loggers import build_loggers
from stoker.lightning.model import Model
from stoker.lightning.precision import fastest_precision

log = logging.getLogger(__name__)

_TYPES = {
    **dict.fromkeys(("max_epochs", "min_epochs", "min_steps", "check_val_every_n_epoch"), int | None),
    **dict.fromkeys(("log_every_n_steps", "num_sanity_val_steps"), int | None),
    **dict.fromkeys(("max_steps", "num_nodes", "accumulate_grad_batches"), int),
    **dict.fromkeys(("enable_progress_bar", "enable_model_summary"), bool | None),
    "rank_timeout": float,
    "compile": bool | Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"],
}


def checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Check the types that Lightning does not, or only once training has begun."""
    return {name: check_value(value, _TYPES.get(name, Any), f"trainer.{name}") for name, value in settings.items()}


def build_trainer(config: Mapping[str, Any], folder: Path, callbacks: Sequence[pl.Callback]) -> pl.Trainer:
    """The `Trainer` of a run's `config`. It writes into `folder`, and has `callbacks` after those of the config."""
    arguments = instantiate_nested(checked(settings := config["trainer"]), "trainer")
    arguments["callbacks"] = [*_listed(arguments.get("callbacks")), *callbacks]
    if mode := arguments.pop("compile", False):
        arguments["callbacks"].append(LambdaCallback(on_train_start=lambda _, model: _compile(model, mode)))
    arguments["plugins"] = [*_listed(arguments.get("plugins")), AtomicWrites()]
    if not any(isinstance(plugin, ClusterEnvironment) for plugin in arguments["plugins"]):
        arguments["plugins"] += cluster.environment(arguments["num_nodes"])
    ranks.timeout = timedelta(seconds=arguments.pop("rank_timeout", ranks.timeout.total_seconds()))
    if arguments["enable_progress_bar"] and sys.stdout.isatty():
        arguments["callbacks"].append(RichProgressBar())
    else:  # in a file or a job's log, a bar is only noise
        arguments["enable_progress_bar"] = False
    if arguments["strategy"] == "auto" and _has_cpu_ranks(arguments):
        # Plain DDP regroups its gradients after the first step, so a resumed run would sum in another order.
        arguments["strategy"] = "ddp_find_unused_parameters_true"
    if arguments.get("precision") == "auto":
        arguments["precision"] = fastest_precision(choose_device(settings))
        log.info("The precision is %s.", arguments["precision"])
    if "logger" not in arguments:  # a tracker has the config, and MLflow would refuse a changed hyperparameter
        arguments = {"logger": build_loggers(config, folder), "enable_autolog_hparams": False} | arguments
    saves = any(isinstance(callback, pl.callbacks.Checkpoint) for callback in arguments["callbacks"])
    trainer: pl.Trainer = call(pl.Trainer, arguments, "trainer", default_root_dir=folder, enable_checkpointing=saves)
    for plugin in arguments["plugins"]:
        if isinstance(plugin, ClusterEnvironment):  # Lightning asks only if it has several ranks
            plugin.validate_settings(trainer.num_devices, trainer.num_nodes)
    if isinstance(strategy := trainer.strategy, DDPStrategy):
        if isinstance(arguments["strategy"], str):
            lightning_private.set_timeout(strategy, ranks.timeout)
        backend = strategy.process_group_backend or ("nccl" if strategy.root_device.type == "cuda" else "gloo")
        cluster.meet_afresh(backend)
    log.info("Running on %d %s device(s).", trainer.world_size, trainer.strategy.root_device.type)
    for name in ("fit", "validate", "test", "predict"):
        setattr(trainer, name, unwrapping(getattr(trainer, name)))
    return trainer


def _compile(model: pl.LightningModule, mode: bool | str) -> None:
    """Only a method, so that the parameters keep their names, and evaluation is the same with and without it."""
    step = "loss" if isinstance(model, Model) else "training_step"
    vars(model)[step] = torch.compile(getattr(model, step), mode=mode if isinstance(mode, str) else None)


def choose_device(settings: Mapping[str, Any]) -> torch.device:
    """The first device that a trainer with these settings would use."""
    return _bare_trainer(settings).strategy.root_device


def devices_on_node(settings: Mapping[str, Any]) -> int:
    """From the settings alone where they say it, so that a run on eight GPUs can be looked at on a laptop."""
    return stated_devices(settings["devices"]) or _bare_trainer(settings).num_devices


def _bare_trainer(settings: Mapping[str, Any]) -> pl.Trainer:
    chosen = {key: settings[key] for key in ("accelerator", "devices")}
    alone = {"logger": False, "enable_checkpointing": False, "plugins": LightningEnvironment()}
    trainer: pl.Trainer = call(pl.Trainer, chosen, "trainer", **alone)
    return trainer


def stated_devices(devices: object) -> int:
    """0 for `auto` and -1, which depend on the machine."""
    if isinstance(devices, str) and "," in devices:
        devices = [part for part in devices.split(",") if part.strip()]
    return len(devices) if isinstance(devices, list) else int(str(devices)) if str(devices).isdecimal() else 0


def _listed(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return value if isinstance(value, list) else [value] if value else []


def _has_cpu_ranks(arguments: Mapping[str, Any]) -> bool:
    accelerator = arguments["accelerator"]
    on_cpu = accelerator == "cpu" or (accelerator == "auto" and not torch.accelerator.is_available())
    return on_cpu and (arguments["devices"] not in (1, "auto") or arguments["num_nodes"] != 1)
