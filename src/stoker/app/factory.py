"""Datamodules from config."""

from collections.abc import Mapping
from typing import Any

from stoker.base import plugins
from stoker.base.arguments import check_value
from stoker.base.errors import ConfigError, suggest
from stoker.config import composition
from stoker.config.instantiate import instantiate
from stoker.config.overrides import quoted
from stoker.engine.values import refuse_unknown
from stoker.lightning.datamodule import DataModule, DataOptions


def load(dataset: str, *overrides: str) -> DataModule:
    """Build a data set's `DataModule` as the command line would.

    Args:
        dataset: A name such as `"images"`.
        *overrides: As on the command line, such as `"dataset.root=/data"`.
    """
    if wrong := [override for override in (dataset, *overrides) if not isinstance(override, str)]:
        raise TypeError(f'load takes each override as a string of its own: load(NAME, "a=1", "b=2"); got {wrong[0]!r}')
    first = dataset if "=" in dataset else f"dataset={dataset}"
    return build_datamodule(
        composition.plain(composition.compose([quoted(override) for override in (first, *overrides)]))
    )


def build_datamodule(settings: Mapping[str, Any]) -> DataModule:
    if not settings.get("dataset"):
        raise ConfigError(f"Choose a data set with dataset=NAME. {suggest('', composition.choices('dataset'))}")
    plugins.import_plugins(settings["plugins"])
    dataset = {key: value for key, value in settings["dataset"].items() if key != "name"}
    common = {name: (f"dataset.{name}", dataset.pop(name, None)) for name in ("transforms", "val_fraction", "cache")}
    common |= {f"cache_{name}": (f"cache.{name}", settings["cache"][name]) for name in ("dir", "max_gb", "remote")}
    common["seed"] = "seed", settings["seed"]
    types = DataOptions.__annotations__ | {
        "transforms": dict[str, dict[str, Any] | None] | None,
        "cache_dir": str | None,
    }
    options = {name: check_value(value, types[name], where) for name, (where, value) in common.items()}
    # The config is complete: for what it lacks, the class must not look for a YAML file of its own.
    options["transforms"] = {"train": None, "eval": None} | (options["transforms"] or {})
    options["cache"] = options["cache"] or False
    refuse_unknown(settings["loader"])
    homes = {name: where for name, (where, _) in common.items()}
    homes |= {name: f"loader.{name}" for name in settings["loader"]}
    if name := min(dataset.keys() & homes.keys(), default=""):
        raise ConfigError(f"dataset.{name} would have no effect. Set {homes[name]} instead.")
    data = instantiate(dataset, "dataset", **options, **settings["loader"])
    if not isinstance(data, DataModule):
        raise ConfigError(f"dataset._target_: {type(data).__name__} must subclass stoker.DataModule.")
    data.score_trained |= check_value(settings["score_trained"], bool, "score_trained")
    return data
