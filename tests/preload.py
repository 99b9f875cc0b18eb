"""Imported once by the server that `tests.commands` forks each command from."""

import gc

gc.disable()

import importlib
import pkgutil
import sys

import pydantic
import torch._dynamo
import torch.utils.serialization  # noqa: F401
import torchmetrics  # noqa: F401

import stoker
import tests.commands  # noqa: F401
from stoker.base import plugins
from stoker.config import composition

# torchmetrics has imported these for its text metrics, which no command uses.
for name in [name for name in sys.modules if name.partition(".")[0] in ("transformers", "huggingface_hub")]:
    del sys.modules[name]

for package in ("app", "datamodules", "models", "pipeline", "plugins", "tasks"):
    for module in pkgutil.walk_packages(importlib.import_module(f"stoker.{package}").__path__, f"stoker.{package}."):
        if "timm" not in module.name and "albumentations" not in module.name:
            importlib.import_module(module.name)
assert "huggingface_hub" not in sys.modules, "it reads HF_ENDPOINT on import, so commands could not set their own"

# What these load and build on first use.
for name in stoker.__all__:
    getattr(stoker, name)
pydantic.TypeAdapter(int)
# Hydra's parsers learn as they go, and their first config takes twice as long as any other.
for dataset in ("images", "ucf101", "detection"):
    composition.plain(composition.compose([f"dataset={dataset}", "loader.batch_size=2", "+a={b:[1.5,'c']}"]))
plugins.entry_points.cache_clear()  # a command may have its own plugins installed

gc.freeze()  # a collection in a command would copy every page that holds these objects
gc.enable()
