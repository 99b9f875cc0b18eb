"""`-m`: Hydra's sweepers choose the jobs and its launchers place them; each job is then a process of its own.

So DDP works under every launcher, a job that crashes hides no other, and this process never imports torch.
"""

import copy
import logging
import random
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from stoker.app import run_folder
from stoker.app.sweep import summary
from stoker.app.sweep.folder import SweepFolder
from stoker.app.sweep.job import JobRunner, wait_for
from stoker.base.errors import ConfigError, StokerError
from stoker.config import composition
from stoker.config.overrides import as_typed, key_of, last_value, parse, quoted
from stoker.storage.files import writing

_TRIED_JOBS = 8


def run(overrides: Sequence[str], config_dir: str | None, config_name: str | None) -> None:
    """Run the sweep that quoted overrides describe, and end with its table."""
    master = composition.compose(shared_overrides(overrides, config_dir, config_name), config_dir, config_name)
    arguments = [override for override in overrides if not _is_for_hydra(override)]
    _check_some_job_composes(master, arguments, config_dir, config_name)
    with composition.explained([]):
        folder = SweepFolder(_choose_folder(master))
        master.hydra.sweep.dir, master.hydra.mode = str(folder.path), RunMode.MULTIRUN
        master.hydra.overrides.task = arguments
        HydraConfig.instance().set_config(master)
        loader, callbacks = _JobConfigs(master, folder, config_dir, config_name), Callbacks(master)
        sweeper = Plugins.instance().instantiate_sweeper(
            hydra_context=HydraContext(loader, callbacks),
            task_function=JobRunner.like_this_process(config_dir, config_name),
            config=master,
        )
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    callbacks.on_multirun_start(config=master, config_name=master.hydra.job.config_name)
    try:
        with composition.explained([]):
            sweeper.sweep(arguments)
    except KeyboardInterrupt:
        print(_again(folder), file=sys.stderr)
        raise
    except Exception as error:
        # A launcher gives up at the first job that its scheduler lost. The others are still worth having.
        for job in folder.jobs():
            wait_for(job.folder)
        if isinstance(error, HydraException | StokerError) or not _is_from_launcher(error):
            raise
        raise StokerError(f"The launcher lost a job: {error}\n{_again(folder)}") from error
    finally:
        logging.getLogger().handlers.clear()  # Hydra's, which would print an error a second time
        rows = summary.report(folder)
    callbacks.on_multirun_end(config=master, config_name=master.hydra.job.config_name)
    if unfinished := sum(row.status != "done" for row in rows):
        mend = " Mend what made them fail." * any(row.status == "failed" for row in rows)
        raise StokerError(f"{unfinished} of {len(rows)} jobs did not finish.{mend} {_again(folder)}")


def shared_overrides(overrides: Sequence[str], config_dir: str | None, config_name: str | None) -> list[str]:
    """The overrides of the config from which the launcher, the sweeper and the sweep's folder are read."""
    fixed = [override for override in overrides if not parse(override).is_sweep_override()]
    if swept := [override for override in overrides if override not in fixed and _is_for_hydra(override)]:
        raise ConfigError(f"{swept[0]}: the keys under hydra hold for a whole sweep, and cannot be swept.")

    def composes(chosen: Sequence[str]) -> bool:
        with suppress(ConfigError):
            return bool(composition.compose(chosen, config_dir, config_name))
        return False

    if composes(fixed):
        return fixed
    # With a group or the plugins swept, some keys and choices exist only in the jobs.
    kept = [override for override in fixed if key_of(override) in ("plugins", "resume", "launcher")]
    for override in sorted(fixed, key=lambda override: "." in key_of(override)):
        if override not in kept and (_is_for_hydra(override) or composes([*kept, override])):
            kept.append(override)
    return kept


def _check_some_job_composes(
    master: DictConfig, arguments: Sequence[str], config_dir: str | None, config_name: str | None
) -> None:
    """A mistake that all jobs share is reported once, before any is queued."""
    preset = [f"{key}={value}" for key, value in (master.hydra.sweeper.get("params") or {}).items()]
    try:
        (jobs,) = BasicSweeper.split_arguments([parse(override) for override in (*preset, *arguments)], None)
    except HydraException:  # a space that only its sweeper can enumerate
        return
    errors = []
    for job in random.Random(0).sample(jobs, min(len(jobs), _TRIED_JOBS)):
        try:
            composition.compose([*as_typed(master.hydra.overrides.hydra), *map(quoted, job)], config_dir, config_name)
        except ConfigError as error:
            errors.append(error)
        else:
            return
    raise errors[0] if errors else ConfigError("The sweep has no jobs: one of its ranges is empty.")


class _JobConfigs(ConfigLoaderImpl):
    """Composes each job as a command of its own would, and gives it its folder. Launchers pickle it."""

    def __init__(
        self, master: DictConfig, folder: SweepFolder, config_dir: str | None, config_name: str | None
    ) -> None:
        plugins = [
            override for override in as_typed(master.hydra.overrides.task) if not parse(override).is_sweep_override()
        ]
        super().__init__(composition.search_path(composition.folders(plugins, config_dir)))
        self._folder = folder
        self._sources = config_dir, config_name

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        overrides = [quoted(override) for override in sweep_overrides]
        try:
            job = composition.compose([*as_typed(master_config.hydra.overrides.hydra), *overrides], *self._sources)
            OmegaConf.copy_cache(master_config, job)
            with composition.explained([]):
                run_folder.anchor_paths(job)
        except ConfigError:  # the job's own process will report it, and the other jobs go on
            job = copy.deepcopy(master_config)
            name = self._folder.claim(overrides, None, None)
        else:
            name = self._folder.claim(overrides, job, _chosen_name(job))
        OmegaConf.set_readonly(job.hydra, False)
        job.hydra.sweep.dir, job.hydra.sweep.subdir = str(self._folder.path), name
        job.hydra.overrides.task = overrides
        # The job's process writes its own config and log.
        job.hydra.output_subdir, job.hydra.job_logging, job.hydra.job.chdir = None, {"root": None}, False
        return job


def _choose_folder(master: DictConfig) -> Path:
    given = as_typed(master.hydra.overrides.hydra)
    borrows = last_value(given, "hydra.run.dir") and not last_value(given, "hydra.sweep.dir")
    node = master.hydra.run if borrows else master.hydra.sweep
    folder = Path(node.dir).expanduser().absolute()
    if "${now:" in cast(dict[str, str], OmegaConf.to_container(node))["dir"]:
        return run_folder.create_new(folder)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _chosen_name(job: DictConfig) -> str | None:
    """What the user's `hydra.sweep.subdir` calls the job. The default, the job's number, does not resolve yet."""
    with suppress(OmegaConfBaseException):
        return str(job.hydra.sweep.subdir)
    return None


def _is_for_hydra(override: str) -> bool:
    return key_of(override).startswith(("hydra.", "hydra/"))


def _is_from_launcher(error: Exception) -> bool:
    return type(error).__module__.partition(".")[0] in ("submitit", "joblib")


def _again(folder: SweepFolder) -> str:
    return f"To go on, run the command again with hydra.sweep.dir={folder.path}"
