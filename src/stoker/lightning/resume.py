"""The datamodule's part of a checkpoint: all that fixes the order of training, so a change can be refused."""

from typing import TYPE_CHECKING, Any

import pytorch_lightning as pl

from stoker.base import ranks
from stoker.base.errors import ConfigError
from stoker.engine.fetch import Skip
from stoker.lightning import lightning_private
from stoker.sources.source import fingerprint
from stoker.sources.splits import TRAIN_FINGERPRINT
from stoker.storage import digest

if TYPE_CHECKING:
    from stoker.lightning.datamodule import DataModule

FORMAT = 1
GLOBAL_BATCH = "loader.batch_size times the ranks"


def save(data: "DataModule", trainer: pl.Trainer | None) -> dict[str, Any]:
    skipped = data.skips.by_split.get("train", {}).values()
    order = _order(data, ranks.position()[1]) if data.has_split("train") else None
    if order and trainer and not lightning_private.has_taken_a_batch(trainer):
        del order[GLOBAL_BATCH]  # Lightning's Tuner comes back here with another size
    return {"format": FORMAT, "info": dict(data.info), "order": order, "skipped": [list(skip) for skip in skipped]}


def restore(data: "DataModule", state: dict[str, Any]) -> None:
    check_format(state["format"])
    changes = order_changes(state["order"] or {}, data, ranks.position()[1])
    if not changes and digest(state["info"]) != digest(dict(data.info)):
        names = [name for name, value in data.info.items() if digest(state["info"].get(name)) != digest(value)]
        changes = [f"the data's {name} changed, or the step that needs it" for name in names]
    if changes:
        raise ConfigError(
            f"Cannot resume training with changed data or another order: {'; '.join(changes)}.\n"
            "Undo the change, or start a new run from these weights with ckpt=PATH and no resume=."
        )
    skips = [Skip(*skip) for skip in state["skipped"]]
    data.skips.add("train", len(data.source("train")), skips, warn=False)


def check_format(version: int) -> None:
    if version > FORMAT:
        raise ConfigError(f"The checkpoint has format {version}; this Stoker reads up to {FORMAT}. Upgrade Stoker.")


def order_changes(saved: dict[str, Any], data: "DataModule", world_size: int) -> list[str]:
    """In words, why `data` on that many ranks would not give the batches of a checkpoint's `order`."""
    now = _order(data, world_size)
    return [f"{name} was {saved[name]} and is now {now[name]}" for name in saved if saved[name] != now[name]]


def _order(data: "DataModule", world_size: int) -> dict[str, Any]:
    source, settings = data.source("train"), data.settings
    return {
        "the number of training samples": len(source),
        TRAIN_FINGERPRINT: fingerprint(source),
        "seed": data.seed,
        "loader.order": settings.order,
        "loader.last_batch": settings.last_batch,
        GLOBAL_BATCH: settings.batch_size * world_size,
    }
