"""A run's loggers: the chosen one, and always `metrics.csv`. A tracker goes on in the same run after a resume."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import Logger, MLFlowLogger, TensorBoardLogger, WandbLogger

from stoker.base import jobs
from stoker.base.errors import ConfigError
from stoker.config.instantiate import instantiate, locate
from stoker.lightning.csv_logger import CsvLogger
from stoker.storage import read_text, replacing, writing

_PACKAGES = {TensorBoardLogger: "tensorboard", WandbLogger: "wandb", MLFlowLogger: "mlflow"}
_NAME_AND_ID = {"wandb": ("name", "id"), "mlflow": ("run_name", "run_id")}


def package_of(config: Mapping[str, Any] | None) -> str:
    """The optional package that this `logger` section needs, which must be installed."""
    package = _PACKAGES.get(locate(config.get("_target_"), "logger"), "") if config else ""
    if package and not importlib.util.find_spec(package):
        raise ConfigError(f"logger={package} is not installed. Run: pip install {package}, or choose logger=csv.")
    return package


def build_loggers(settings: Mapping[str, Any], folder: Path) -> list[Logger]:
    """`settings` is the whole config, which a tracker shows beside its curves."""
    config, loggers = settings.get("logger"), []
    if (package := package_of(config)) in _NAME_AND_ID:
        loggers.append(_tracker(package, settings, folder))
    elif config:
        loggers.append(instantiate(config, "logger", save_dir=str(folder)))
    return loggers if any(isinstance(one, CsvLogger) for one in loggers) else [*loggers, CsvLogger(str(folder))]


def _tracker(package: str, settings: Mapping[str, Any], folder: Path) -> Any:
    (name, run_id), file = _NAME_AND_ID[package], folder / f"{package}.id"
    defaults = {name: folder.name, run_id: read_text(file).strip() if file.exists() else None}
    if package == "mlflow":  # Lightning's default is a kind of store that MLflow no longer opens
        defaults["tracking_uri"] = importlib.import_module(package).get_tracking_uri()
    given = {key: value for key, value in settings["logger"].items() if value is not None}
    logger = instantiate({"save_dir": str(folder)} | defaults | given, "logger")
    if jobs.is_first_rank():
        try:
            _ = logger.experiment
        except Exception as error:
            advice = f" To go on as a new {package} run, delete {file}." * file.exists()
            raise ConfigError(f"logger={package}: {error}\nCheck logger.*, or choose logger=csv.{advice}") from error
        if not file.exists():  # MLflow lets no value change
            logger.log_hyperparams(dict(settings))
            with writing(file), replacing(file) as temporary:
                temporary.write_text(logger.version)
    return logger
