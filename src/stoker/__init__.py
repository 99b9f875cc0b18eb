"""Stoker keeps a GPU fed.

Data goes one way: sampler -> source -> sample steps -> collate -> batch steps -> transfer -> device steps.
The names below are the public API. They load on first use, so that `--help` never waits for torch,
nor a plain loop for Lightning.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = [
    "MAX_PIXELS",
    "Boxes",
    "Cache",
    "Column",
    "ColumnSource",
    "ConfigError",
    "CsvLogger",
    "DataError",
    "DataModule",
    "DataOptions",
    "FileFinder",
    "Geometric",
    "Image",
    "Info",
    "Lazy",
    "Loader",
    "Mask",
    "Model",
    "Palettes",
    "Picture",
    "Rows",
    "Run",
    "Sample",
    "Size",
    "Source",
    "StokerError",
    "Transform",
    "Video",
    "Window",
    "as_path",
    "doubt",
    "empty",
    "file_identity",
    "is_url",
    "load",
    "load_run",
    "local_file",
    "map_file",
    "read_ahead",
    "read_lines",
    "read_text",
    "read_weights",
    "register",
    "remembered",
    "replacing",
    "row_generators",
    "scan_folder",
    "take",
    "visible_entries",
    "write_csv",
]

if TYPE_CHECKING:
    from stoker._api import *  # noqa: F403
    from stoker._training_api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'stoker' has no attribute {name!r}")
        # A group at once: an import under way on a worker's thread could deadlock a forked process.
        for group in ("_api", "_training_api"):
            found = vars(importlib.import_module(f"stoker.{group}"))
            globals().update({public: found[public] for public in __all__ if public in found})
            if name in found:
                break
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
