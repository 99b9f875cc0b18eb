"""Evaluating a checkpoint with the data set options, steps and model settings that it was trained with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from stoker.base.errors import ConfigError
from stoker.config import composition, stored
from stoker.config.keys import leaves
from stoker.config.overrides import key_of, overrides_of, parse

CHECKPOINT_KEY = "stoker_config"
"""Under it, a checkpoint has these sections of its run's config, resolved."""
SECTIONS = ("dataset", "model")

_LOCATION = ("root", "manifest", "cache")


def restore_settings(composed: DictConfig, path: Path, checkpoint: Mapping[str, Any]) -> None:
    """Put the checkpoint's settings into `composed`. The overrides, and where the data lies, stay as they are."""
    overrides, now = overrides_of(composed), composition.plain(composed)
    typed = {key_of(override): parse(override) for override in overrides}
    if not (trained := checkpoint.get(CHECKPOINT_KEY) or _config_beside(path, checkpoint)):
        if not now.get("dataset") or not {"model", "experiment"} & {key.partition(".")[0] for key in typed}:
            raise ConfigError(
                f"{path} is of an earlier release, which kept the model's settings only in the run's folder. Give "
                "that folder as resume=RUN, or state them: dataset=NAME model=NAME and any model.* of its training."
            )
        trained = now
    dataset, model, given = trained["dataset"], trained["model"], now.get("dataset") or {}
    # Choosing another data set or model replaces its section. A single key, even `_target_`, changes only itself.
    chosen = [key for key in ("name", "_target_") if key in given and f"dataset.{key}" not in typed]
    if any(given[key] != dataset.get(key) for key in chosen):
        dataset = given
    if "model" in typed and now.get("model") and now["model"].get("_target_") != model["_target_"]:
        model = now["model"]
    steps = {**(dataset.get("transforms") or {}), "eval": checkpoint["stoker"]["eval_steps"]}
    location = {key: given[key] for key in _LOCATION if key in given and given.get("root")}
    settings = {"dataset": {**given, **dataset, **location, "transforms": steps}, "model": model}
    old, new = dict(leaves(settings)), dict(leaves(now))
    differing = [(key, value) for key, value in leaves(settings) if value != new.get(key)]  # a key may occur twice
    stored.refuse_code(differing, path, [*overrides, f"trust={composed.trust}"])

    # What follows a changed key by interpolation goes on following it, as evaluation's size does training's.
    changed = [key for key, _ in differing if key in typed]
    raw = leaves(composition.plain(composed, resolve=False))
    followers = {key: value for key, value in raw if key in old and any(own in str(value) for own in changed)}
    for name, section in settings.items():
        OmegaConf.update(composed, name, section, merge=False, force_add=True)
    for key, value in followers.items():
        OmegaConf.update(composed, key, value)
    for key, override in typed.items():
        parent, _, name = key.rpartition(".")
        if parent.partition(".")[0] in SECTIONS and not (parent == "dataset" and name in location):
            if not override.is_delete():
                OmegaConf.update(composed, key, override.value(), force_add=True)
            elif isinstance(node := OmegaConf.select(composed, parent), DictConfig):
                with open_dict(node):
                    node.pop(name, None)


def _config_beside(path: Path, checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """For the checkpoints of earlier releases, which have only their steps and optimiser to show whose they are."""
    if path.parent.name != stored.LAST.parent.name or not (file := path.parents[1] / stored.RESOLVED_CONFIG).exists():
        return None
    with composition.explained():
        settings = stored.read_config(file)
    own = {"dataset": {"transforms": {"eval": checkpoint["stoker"]["eval_steps"] or None}}}
    expected = leaves(own | {"model": checkpoint["stoker"]["optimization"]})
    found = dict(leaves(settings))
    return settings if all(value is None or found.get(key) == value for key, value in expected) else None
