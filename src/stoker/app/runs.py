"""One run of one task: its folder, the objects that its config describes, and its result."""

import logging
import re
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import pytorch_lightning as pl
import torch
from hydra.core.hydra_config import HydraConfig
from lightning_fabric.utilities.exceptions import MisconfigurationException
from omegaconf import DictConfig
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.utilities.exceptions import SIGTERMException

from stoker.app import as_trained, console, restarts, run_folder
from stoker.app.factory import build_datamodule
from stoker.base import jobs, plugins, randomness, ranks
from stoker.base.errors import ConfigError, StokerError
from stoker.config import composition
from stoker.config.checks import check_added_keys
from stoker.config.instantiate import instantiate, instantiate_task, locate
from stoker.config.keys import leaves
from stoker.config.overrides import key_of, overrides_of
from stoker.lightning import checkpoints, custom, loggers
from stoker.lightning.datamodule import DataModule
from stoker.lightning.model import Model
from stoker.lightning.trainer import build_trainer, checked

log = logging.getLogger(__name__)

_FIRST_RELEASE = (
    "This run was started by Stoker's first release. It goes on at its next unseen batch, but need not end bit for bit "
    "as an unbroken run would: pixels now differ by about a grey level, and a sample drawn twice is augmented anew."
)


class Run:
    """What a task is called with: the run's config and folder, and the objects that the config describes.

    The task returns its metrics. `config` has the settings as dicts and lists, and `folder` is where to write.

    Args:
        composed: The config, as Hydra composed it.
        folder: The run's folder.
        record: What lets a job that its scheduler restarts find this folder again.
    """

    def __init__(self, composed: DictConfig, folder: Path, record: restarts.Record | None = None) -> None:
        self.config = composition.plain(composed)
        self.folder = folder
        self.record = record
        self.result: dict[str, Any] = {"samples": {}}
        """Further entries for `result.json`."""
        self.fault: str | None = None
        """Set it to end with this message and a non-zero exit, after `result.json` is written."""
        self._composed = composed
        self._saved_config: object = None

    @cached_property
    def data(self) -> DataModule:
        """The run's `DataModule`."""
        data = build_datamodule(self.config)
        _check_before_reading(self.config, getattr(data, "target", None))
        if self.config["resume"] and (path := self.checkpoint_path("last")) and path.exists():
            with suppress(ConfigError):  # whoever needs the checkpoint says what is wrong with it
                data.keep_split_of(state := checkpoints.read(path)["stoker"])
                if self.config["task"]["name"] == "train" and "of_a_stop" not in state:
                    log.warning(_FIRST_RELEASE)
        return data

    def model(self, checkpoint: Path | None = None) -> Model:
        """A new model, with the parameters of `checkpoint`, or else initial ones that depend on the seed alone.

        Args:
            checkpoint: The file of a checkpoint.
        """
        info = self.data.info
        if not self.config.get("model"):
            raise ConfigError("This data set names no model. Choose one with model=NAME.")
        randomness.seed_torch(randomness.generator(self.data.seed, "weights"), torch.device("cpu"))
        if custom.is_custom(config := self.config["model"]):
            return custom.CustomModel(config, info, checkpoint)
        config = {key: value for key, value in config.items() if value is not None or key not in custom.KEYWORDS}
        # Pretrained `weights` would only be overwritten, and their file or server may be out of reach by now.
        unneeded = {"weights": None} if checkpoint and "weights" in config else {}
        model = instantiate(config | unneeded, "model", info=info)
        if not isinstance(model, Model):
            raise ConfigError(f"model._target_: {type(model).__name__} must subclass stoker.Model.")
        if checkpoint:
            checkpoints.load_weights(model, checkpoint, info.get("classes"))
        return model

    def trained_model(self) -> Model:
        """The model of `ckpt` or `resume`. `data` then has the steps, classes and vocabulary of its training."""
        path = self.checkpoint_path("best")
        if path is None:
            raise ConfigError(
                f"task={self.config['task']['name']} needs a trained model: give resume=RUN or ckpt=PATH."
            )
        checkpoint = checkpoints.read(path)
        log.info("Loading %s, of step %d", path, checkpoint["global_step"])
        self.use_settings_of(path, checkpoint)
        self.data.load_state_dict(checkpoint["stoker"])
        return self.model(path)

    def use_settings_of(self, path: Path, checkpoint: Mapping[str, Any]) -> None:
        """Take `dataset.*` and `model.*` from a checkpoint, unless they already are those of its run.

        Args:
            path: The checkpoint's file.
            checkpoint: Its content.
        """
        resets_dataset = "dataset" in map(key_of, overrides_of(self._composed))
        if self.config["ckpt"] in (None, "best", "last") and not resets_dataset:
            return
        as_trained.restore_settings(self._composed, path, checkpoint)
        run_folder.anchor_paths(self._composed)
        before, settings = dict(leaves(self.config)), composition.plain(self._composed)
        if "data" in vars(self) and repr(settings["dataset"]) != repr(self.config["dataset"]):
            raise ConfigError(f"{path} has other dataset.* settings. Call run.trained_model() before using run.data.")
        self.config |= {name: settings[name] for name in as_trained.SECTIONS}
        if changes := [f"{key}={value}" for key, value in leaves(self.config) if before.get(key) != value]:
            log.info("As in training: %s", " ".join(changes))
        if self._saved_config:
            self.save_config()

    @property
    def eval_steps(self) -> dict[str, Any]:
        """The config of the steps that evaluation runs, by name."""
        return dict((self.config["dataset"].get("transforms") or {}).get("eval") or {})

    def checkpoint_path(self, default: str) -> Path | None:
        """The checkpoint that the keys `ckpt` and `resume` choose, or None without either.

        Args:
            default: `best` or `last`, for when `ckpt` is not set.
        """
        choice, run = self.config["ckpt"] or default, self.config["resume"]
        if choice not in ("best", "last"):
            return Path(choice).expanduser()
        if not run:
            if self.config["ckpt"]:
                raise ConfigError(f"ckpt={choice} needs resume=RUN to say which run's checkpoint.")
            return None
        best, last = Path(run) / run_folder.BEST, Path(run) / run_folder.LAST
        if choice == "last":
            return last if self.config["ckpt"] else run_folder.latest_checkpoint(Path(run)) or last
        if last.exists() and not best.exists():
            log.info("The run has no best checkpoint, since it never validated. Using the last one.")
        return best if best.exists() else last

    def trainer(self, callbacks: Sequence[pl.Callback] = (), **changes: Any) -> pl.Trainer:
        """A Lightning `Trainer` from the `trainer.*` keys.

        Args:
            callbacks: These follow any that the config has.
            **changes: Arguments of `Trainer` that replace the config's.
        """
        settings = {as_trained.CHECKPOINT_KEY: {name: self.config.get(name) for name in as_trained.SECTIONS}}
        callbacks = [*callbacks, LambdaCallback(on_save_checkpoint=lambda _, __, saved: saved.update(settings))]
        return build_trainer(self.config | {"trainer": self.config["trainer"] | changes}, self.folder, callbacks)

    def save_config(self) -> None:
        """Write the config and the log into the folder. A resumed run waits with that until nothing can be refused."""
        if jobs.is_first_rank() and self._saved_config != repr(self.config):
            self._saved_config = repr(self.config)
            console.log_to(self.folder / run_folder.LOG)
            run_folder.save_config(self._composed, self.folder)

    def save_result(self, metrics: Mapping[str, float]) -> None:
        """Write `result.json`. It is called for the task, on all ranks.

        Args:
            metrics: What the task returned.
        """
        data: DataModule | None = vars(self).get("data")
        if data:
            data.skips.share()
        warnings = dict.fromkeys(text for own in ranks.gather(console.logged_warnings) for text in own)
        if not jobs.is_first_rank() or ranks.position()[0] != 0:
            return
        console.log_to(self.folder / run_folder.LOG)
        result = {
            "task": self.config["task"]["name"],
            "dataset": (self.config.get("dataset") or {}).get("name"),
            "demo": bool(data and data.demo),
            "metrics": dict(metrics),
            "skipped": data.skips.report() if data else [],
            "warnings": list(warnings),
        }
        run_folder.save_result(result | self.result, self.folder)
        for name, value in metrics.items():
            log.info("%-28s %.6g", name, value)
        for split, count in self.result["samples"].items():
            log.info("%-28s %d", f"{split} samples", count)
        log.info("Results are in %s", self.folder)


def _check_before_reading(config: Mapping[str, Any], target: str | None) -> None:
    """Refuse a wrong trainer, logger or model now, since indexing the data may take minutes."""
    task, model = config["task"]["name"], config.get("model")
    if task in ("train", "test"):
        checked(config["trainer"])
        loggers.package_of(config.get("logger"))
    if task not in ("train", "test", "predict", "export") or not model:
        return
    tests = task == "test" and config["task"].get("split") == "test"
    if custom.is_custom(model, "test_step" if tests else "training_step") or not target:
        return
    if target not in (learns := getattr(kind := locate(model["_target_"], "model"), "targets", ()) or [target]):
        raise ConfigError(
            f"model: {kind.__name__} learns {' or '.join(learns)}, and this data set has {target}. "
            "Choose another model=, or another dataset= or dataset.target."
        )


def execute(composed: DictConfig, continues: bool = False) -> None:
    """Run the task that `composed` chooses. If it `continues`, training resumes from any checkpoint in its folder."""
    settings = composition.plain(composed)
    check_added_keys(composed, settings)
    plugins.import_plugins(settings["plugins"])
    task = instantiate_task(settings)
    folder = run_folder.RunFolder(composed, continues)
    # Lightning reads the folder from here when it starts the other ranks.
    composed.hydra.run.dir = composed.hydra.runtime.output_dir = str(folder.path)
    HydraConfig.instance().set_config(composed)
    console.quiet_lightning()
    run = Run(composed, folder.path, folder.record)
    if not folder.resumes_training:  # a resumed run stays as it is until training has accepted the command
        run.save_config()
    try:
        with _in_plain_words():
            run.save_result(task(run) or {})
    except ConfigError:
        folder.remove_if_unused()
        raise
    except Exception as error:
        if not isinstance(error, StokerError):
            console.log_to(folder.path / run_folder.LOG)
        raise
    finally:
        if wandb := sys.modules.get("wandb"):  # a run that stops skips the exit handler in which W&B saves
            wandb.finish(exit_code=int(sys.exception() is not None))
    if folder.record:
        folder.record.end()
    if run.fault:
        raise StokerError(run.fault)


@contextmanager
def _in_plain_words() -> Iterator[None]:
    """Tell a user's mistakes from bugs among what Lightning and the other ranks raise."""
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning turns Ctrl-C into a plain failure
            raise stop.__context__ from None
        if isinstance(stop, SIGTERMException):  # which would exit with 0
            log.info("Stopped by SIGTERM.")
            raise SystemExit(128 + signal.SIGTERM) from None
        raise
    except Exception as error:
        if ranks.position()[1] > 1:
            for child in psutil.Process().children():  # ranks started from here would wait for this one
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            if isinstance(error, RuntimeError) and re.search("Connection (closed|reset)|Broken pipe", str(error)):
                raise StokerError("Another rank has stopped. Its message gives the cause.") from error
            if isinstance(error, RuntimeError) and re.search("Timed out|wait timeout|timeout caused", str(error)):
                raise StokerError(
                    f"Another rank has not answered for {ranks.timeout.total_seconds():g} s: it hangs, or its node is "
                    "lost. If it is only slow, raise trainer.rank_timeout."
                ) from error
        if isinstance(error, ValueError) and "more than 1 value per channel" in str(error):
            raise ConfigError(
                "A batch norm cannot train on a batch of one sample, such as an epoch's last may be. "
                "Set loader.last_batch=drop, or another loader.batch_size."
            ) from error
        if isinstance(error, MisconfigurationException) or "`val_check_interval`" in str(error):
            raise ConfigError(f"trainer: {str(error).strip()}") from error
        raise
