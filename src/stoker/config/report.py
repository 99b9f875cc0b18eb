"""What `--cfg` and `--info` print."""

from collections.abc import Sequence
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from omegaconf import OmegaConf

from stoker.base.errors import ConfigError, suggest
from stoker.config import composition


def as_yaml(
    overrides: Sequence[str],
    config_dir: str | None,
    config_name: str | None,
    part: str,
    package: str | None,
    resolve: bool,
) -> str:
    """The `job` config, the `hydra` config or `all`; with `package`, only what lies under that key."""
    composed = composition.compose(overrides, config_dir, config_name)
    shown: Any = composition.plain(composed, resolve) if part != "hydra" else {}
    if part != "job":
        shown["hydra"] = OmegaConf.to_container(composed.hydra)
    for key in package.split(".") if package and package != "_global_" else []:
        if not isinstance(shown, dict) or key not in shown:
            offer = suggest(key, shown if isinstance(shown, dict) else [])
            raise ConfigError(f"--package {package}: there is no key {key!r}. {offer}")
        shown = shown[key]
    return OmegaConf.to_yaml(shown) if isinstance(shown, dict | list) else f"{'null' if shown is None else shown}\n"


def print_info(overrides: Sequence[str], config_dir: str | None, config_name: str | None, topic: str) -> None:
    with composition.explained(overrides, config_dir, config_name):
        loader = ConfigLoaderImpl(composition.search_path(composition.folders(overrides, config_dir)))
        Hydra("stoker", loader).show_info(topic, composition.primary(overrides, config_name), list(overrides))
