"""The private names of Hydra that Stoker uses, since its public API composes only through global state.

`tests/config/test_hydra_internals.py` notices an upgrade that changes them.
"""

from collections.abc import Mapping
from pathlib import Path

from hydra._internal.callbacks import Callbacks as Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl as ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra as Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.plugins import Plugins


class TopLevelFiles(FileConfigSource):
    """A folder's own YAML files, without its groups."""

    @staticmethod
    def scheme() -> str:
        return "top-level"

    def is_config(self, config_path: str) -> bool:
        return "/" not in config_path and super().is_config(config_path)


def search_path(folders: Mapping[Path, str]) -> ConfigSearchPath:
    """Stoker's folder is the first of `folders`. Its `config.yaml` is searched first, and its groups last."""
    own, *others = folders
    path = create_config_search_path(f"file://{own}")
    Plugins.instance().register(TopLevelFiles)
    path.prepend("stoker", f"{TopLevelFiles.scheme()}://{own}", SearchPathQuery(provider="main"))
    for folder in others:
        path.prepend(folders[folder], f"file://{folder}", SearchPathQuery(path=f"file://{own}"))
    return path
