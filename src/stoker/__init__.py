"""Stoker keeps a GPU fed.

Data goes one way: order -> source -> sample steps -> collate -> batch steps -> decode -> transfer -> device steps.
The public API is what `_api.py` and `_training_api.py` import, and `__all__` lists it. It loads on first use, so that
`--help` never waits for torch, nor a plain loop for Lightning.
"""

import importlib.util
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_TRAINING = ("CsvLogger", "DataModule", "DataOptions", "Model", "Rows", "Run", "load", "load_run", "read_weights")

if TYPE_CHECKING:
    from stoker._api import *  # noqa: F403
    from stoker._training_api import *  # noqa: F403
else:

    def _names_in(module: str) -> dict[str, object]:
        return {name: own for name, own in vars(importlib.import_module(module)).items() if not name.startswith("_")}

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return sorted([*_names_in("stoker._api"), *_TRAINING])
        # A group at once: an import under way on a worker's thread could deadlock a forked process.
        if name.isidentifier() and not name.startswith("_") and not importlib.util.find_spec(f"stoker.{name}"):
            globals().update(
                _names_in("stoker._api") | (_names_in("stoker._training_api") if name in _TRAINING else {})
            )
        if name not in globals():
            raise AttributeError(f"module 'stoker' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
