"""Mistyped step names and settings, found before Lightning's slow import. The run would find them too."""

from collections.abc import Sequence

from omegaconf import DictConfig

from stoker.config import composition
from stoker.config.overrides import key_of
from stoker.config.trainer import checked_trainer


def refuse(composed: DictConfig, overrides: Sequence[str]) -> None:
    sections = [composed.get(group) or {} for group in ("task", "dataset", "model")]
    if composed.plugins or not all(str(section.get("_target_")).startswith("stoker.") for section in sections):
        return  # others' code may register steps when it is imported
    keys = [key_of(override).split(".") for override in overrides]
    with composition.explained([]):
        typed = {key[1] for key in keys if key[0] == "trainer" and key[1:]}
        checked_trainer({name: composed.trainer[name] for name in typed if name in composed.trainer})
        _check_loader(composed.loader, [key[1] for key in keys if key[0] == "loader" and key[1:]])
        for key in keys:
            if key[:2] == ["dataset", "transforms"] and len(key) > 3:
                _check_step(composed.dataset.get("transforms") or {}, key[2], key[3])


def _check_loader(settings: DictConfig, typed: Sequence[str]) -> None:
    if typed:
        from stoker.config.instantiate import call
        from stoker.loading.settings import LoaderSettings

        known = LoaderSettings.__annotations__
        call(LoaderSettings, {name: settings[name] for name in typed if name in known and name in settings}, "loader")


def _check_step(pipelines: DictConfig | dict[str, DictConfig], phase: str, name: str) -> None:
    step = (pipelines.get(phase) or {}).get(name)
    if isinstance(step, DictConfig) and "_target_" not in step:
        from stoker.steps import registry

        registry.lookup(step.get("_name_", name), f"dataset.transforms.{phase}.{name}")
