"""Lightning's `Trainer` from the `trainer` and `logger` config."""

import logging
import sys
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from pytorch_lightning.callbacks import RichProgressBar
from pytorch_lightning.strategies import DDPStrategy

from stoker.base import ranks
from stoker.config.instantiate import call, instantiate, instantiate_nested
from stoker.config.trainer import checked_trainer
from stoker.lightning import cluster
from stoker.lightning.checkpoints import AtomicWrites
from stoker.lightning.precision import fastest_precision

log = logging.getLogger(__name__)


def build_trainer(
    settings: Mapping[str, Any],
    logger: Mapping[str, Any] | None,
    folder: Path,
    callbacks: Sequence[pl.Callback],
) -> pl.Trainer:
    arguments = instantiate_nested(checked_trainer(settings), "trainer")
    arguments["callbacks"] = [*_listed(arguments.get("callbacks")), *callbacks]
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
    arguments.setdefault("logger", instantiate(logger, "logger", save_dir=str(folder)) if logger else False)
    saves = any(isinstance(callback, pl.callbacks.Checkpoint) for callback in arguments["callbacks"])
    trainer: pl.Trainer = call(pl.Trainer, arguments, "trainer", default_root_dir=folder, enable_checkpointing=saves)
    if isinstance(trainer.strategy, DDPStrategy) and isinstance(arguments["strategy"], str):
        trainer.strategy._timeout = ranks.timeout
    for plugin in arguments["plugins"]:
        if isinstance(plugin, ClusterEnvironment):  # Lightning asks only if it has several ranks
            plugin.validate_settings(trainer.num_devices, trainer.num_nodes)
    if isinstance(trainer.strategy, DDPStrategy):
        cluster.meet_afresh(trainer.strategy._get_process_group_backend())
    log.info("Running on %d %s device(s).", trainer.world_size, trainer.strategy.root_device.type)
    return trainer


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
