"""One run of one task: its folder, the objects that its config describes, and its result."""

import logging
import re
import signal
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
from pytorch_lightning.utilities.exceptions import SIGTERMException

from stoker.app import console, restarts, run_folder
from stoker.app.factory import build_datamodule
from stoker.base import jobs, plugins, randomness, ranks
from stoker.base.errors import ConfigError, StokerError
from stoker.config import composition
from stoker.config.instantiate import instantiate
from stoker.lightning import checkpoints
from stoker.lightning.datamodule import DataModule
from stoker.lightning.model import Model
from stoker.lightning.trainer import build_trainer

log = logging.getLogger(__name__)


class Run:
    """What a task is called with. The task returns its metrics, and may add entries to `result`."""

    def __init__(self, composed: DictConfig, folder: Path, record: restarts.Record | None = None) -> None:
        self.config = composition.plain(composed)
        self.folder = folder
        self.record = record
        self.result: dict[str, Any] = {"samples": {}}
        self.fault: str | None = None
        """Set it to end with this message and a non-zero exit, after `result.json` is written."""
        self._composed = composed

    @cached_property
    def data(self) -> DataModule:
        """The run's `DataModule`."""
        data = build_datamodule(self.config)
        if self.config["resume"] and (path := self.checkpoint_path("last")) and path.exists():
            with suppress(ConfigError):  # whoever needs the checkpoint says what is wrong with it
                data.keep_split_of(checkpoints.read(path)["stoker"])
        return data

    def model(self, checkpoint: Path | None = None) -> Model:
        """A new model, with the parameters of `checkpoint`, or else initial ones that depend on the seed alone."""
        info = self.data.info
        if not self.config.get("model"):
            raise ConfigError("This data set names no model. Choose one with model=NAME.")
        randomness.seed_torch(randomness.generator(self.data.seed, "weights"), torch.device("cpu"))
        # Pretrained `weights` would only be overwritten, and their file or server may be out of reach by now.
        unneeded = {"weights": None} if checkpoint and "weights" in self.config["model"] else {}
        model = instantiate(self.config["model"] | unneeded, "model", info=info)
        if not isinstance(model, Model):
            raise ConfigError(f"model._target_: {type(model).__name__} must subclass stoker.Model.")
        if checkpoint:
            checkpoints.load_weights(model, checkpoint, info.get("classes"))
        return model

    def trained_model(self) -> Model:
        """The model of `ckpt`. The data adopts the classes and vocabulary that it was trained with."""
        path = self.checkpoint_path("best")
        if path is None:
            raise ConfigError(
                f"task={self.config['task']['name']} needs a trained model: give resume=RUN or ckpt=PATH."
            )
        checkpoint = checkpoints.read(path)
        log.info("Loading %s, of step %d", path, checkpoint["global_step"])
        self.data.load_state_dict(checkpoint["stoker"])
        if not self.config["resume"]:  # whoever resumes a run with other steps has asked for them
            self._warn_of_other_steps(checkpoint["stoker"]["eval_steps"])
        return self.model(path)

    @property
    def eval_steps(self) -> dict[str, Any]:
        """The config of the steps that evaluation runs, by name."""
        return dict((self.config["dataset"].get("transforms") or {}).get("eval") or {})

    def _warn_of_other_steps(self, saved: Mapping[str, Any]) -> None:
        now = self.eval_steps
        changes = [
            f"{name} was {saved.get(name, 'absent')} and is {now.get(name, 'absent')}"
            for name in {**saved, **now}
            if saved.get(name) != now.get(name)
        ]
        before, after = ([name for name, step in steps.items() if step is not None] for steps in (saved, now))
        if changes or before != after:
            log.warning(
                "dataset.transforms.eval is not as in training, so results may mislead: %s. "
                "resume=RUN in place of ckpt= takes the run's own config.",
                "; ".join(changes) or f"the order was {', '.join(before)}",
            )

    def checkpoint_path(self, default: str) -> Path | None:
        """The file that `ckpt` and `resume` choose, where `default` is `best` or `last`."""
        choice, run = self.config["ckpt"] or default, self.config["resume"]
        if choice not in ("best", "last"):
            return Path(choice).expanduser()
        if not run:
            if self.config["ckpt"]:
                raise ConfigError(f"ckpt={choice} needs resume=RUN to say which run's checkpoint.")
            return None
        if choice == "last" and not self.config["ckpt"]:
            return run_folder.latest_checkpoint(Path(run)) or Path(run) / run_folder.LAST
        if choice == "best" and (Path(run) / run_folder.BEST).exists():
            return Path(run) / run_folder.BEST
        if choice == "best" and (Path(run) / run_folder.LAST).exists():
            log.info("The run has no best checkpoint, since it never validated. Using the last one.")
        return Path(run) / run_folder.LAST

    def trainer(self, callbacks: Sequence[pl.Callback] = (), **changes: Any) -> pl.Trainer:
        """A Lightning `Trainer` from the `trainer.*` keys, with these callbacks and changes."""
        return build_trainer({**self.config["trainer"], **changes}, self.config.get("logger"), self.folder, callbacks)

    def save_config(self) -> None:
        """The folder is this command's from now on."""
        if jobs.is_first_rank():
            console.begin_file()
            run_folder.save_config(self._composed, self.folder)

    def save_result(self, metrics: Mapping[str, float]) -> None:
        data: DataModule | None = self.__dict__.get("data")
        if data:
            data.skips.share()
        if not jobs.is_first_rank() or ranks.position()[0] != 0:
            return
        console.begin_file()
        result = {
            "task": self.config["task"]["name"],
            "dataset": (self.config.get("dataset") or {}).get("name"),
            "demo": bool(data and data.demo),
            "metrics": dict(metrics),
            "skipped": data.skips.report() if data else [],
        }
        run_folder.save_result(result | self.result, self.folder)
        for name, value in metrics.items():
            log.info("%-28s %.6g", name, value)
        for split, count in self.result["samples"].items():
            log.info("%-28s %d", f"{split} samples", count)
        log.info("Results are in %s", self.folder)


def execute(composed: DictConfig) -> None:
    """Run the task that `composed` chooses."""
    run_folder.anchor_paths(composed)
    settings = composition.plain(composed)
    plugins.import_plugins(settings["plugins"])
    task = instantiate({key: value for key, value in settings["task"].items() if key != "name"}, "task")
    place = run_folder.Place(composed)
    # Lightning reads the folder from here when it starts the other ranks.
    composed.hydra.run.dir = composed.hydra.runtime.output_dir = str(place.folder)
    HydraConfig.instance().set_config(composed)
    console.start_logging(place.folder / run_folder.LOG if jobs.is_first_rank() else None)
    console.quiet_lightning()
    composition.warn_of_unused(composed)
    run = Run(composed, place.folder, place.record)
    if not place.goes_on:  # a resumed run stays as it is until training has accepted the command
        run.save_config()
    try:
        with _in_plain_words():
            run.save_result(task(run) or {})
    except Exception as error:
        if not isinstance(error, StokerError):
            console.begin_file()
        elif isinstance(error, ConfigError):
            place.remove_if_unused()
        raise
    if place.record:
        place.record.end()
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
