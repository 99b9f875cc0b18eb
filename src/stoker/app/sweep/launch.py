"""`-m`: Hydra's sweepers choose the jobs and its launchers place them; each job is then a process of its own.

So DDP works under every launcher, a job that crashes hides no other, and this process has no need of torch.
"""

import copy
import itertools
import logging
import random
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from stoker.app import run_folder
from stoker.app.sweep import summary
from stoker.app.sweep.folder import SweepFolder
from stoker.app.sweep.job import JobRunner, objective, outcome, wait_for
from stoker.base.errors import ConfigError, StokerError, suggest
from stoker.config import composition
from stoker.config.hydra_internals import Callbacks, ConfigLoaderImpl, search_path
from stoker.config.keys import leaves
from stoker.config.overrides import key_of, last_value, overrides_of, parse, quoted
from stoker.config.secrets import check_secrets
from stoker.storage import writing

_TRIED_JOBS = 8


def run(overrides: Sequence[str], config_dir: str | None, config_name: str | None) -> None:
    """Run the sweep that quoted overrides describe, and end with its table."""
    master = composition.compose(first_job(overrides, config_dir, config_name), config_dir, config_name)
    arguments = [override for override in overrides if not _is_for_hydra(override)]
    for key, value in leaves(OmegaConf.to_container(master)):  # the sweeper saves all of it, in multirun.yaml
        check_secrets(str(value), key)
    if "dataset.root" not in (master.hydra.sweeper.get("params") or ()):
        run_folder.anchor_paths(copy.deepcopy(master))  # a preset asks for its root once
    with composition.explained():
        folder = SweepFolder(_choose_folder(master))
        master.hydra.sweep.dir, master.hydra.mode = str(folder.path), RunMode.MULTIRUN
        master.hydra.overrides.task = arguments
        HydraConfig.instance().set_config(master)
        loader = _JobConfigs(_search_path(overrides, config_dir), folder, config_dir, config_name)
        callbacks = Callbacks(master)
        sweeper = Plugins.instance().instantiate_sweeper(
            hydra_context=HydraContext(loader, callbacks),
            task_function=JobRunner(config_dir, config_name),
            config=master,
        )
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    callbacks.on_multirun_start(config=master, config_name=master.hydra.job.config_name)
    try:
        with composition.explained():
            sweeper.sweep(arguments)
        _refuse_search_on_test_data(master, folder)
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
        outcomes = summary.report(folder)
    callbacks.on_multirun_end(config=master, config_name=master.hydra.job.config_name)
    if unfinished := sum(ended.status != "done" for ended in outcomes):
        mend = " Mend what made them fail." * any(ended.status == "failed" for ended in outcomes)
        raise StokerError(f"{unfinished} of {len(outcomes)} jobs did not finish.{mend} {_again(folder)}")
    if outcomes and _is_search(master) and all(objective(ended, master.objective) is None for ended in outcomes):
        offer = suggest(str(master.objective), outcomes[0].result["metrics"])
        raise ConfigError(f"No job has a value for objective, so the search compared nothing. Name a metric. {offer}")


def first_job(overrides: Sequence[str], config_dir: str | None, config_name: str | None) -> list[str]:
    """The overrides of a job that composes. The launcher, the sweeper and the sweep's folder are read from it.

    If none of a few does, they probably share a mistake, which is then reported once and before any is queued.
    """
    parser = OverridesParser.create(ConfigLoaderImpl(_search_path(overrides, config_dir)))  # the loader is for glob
    values = []
    for override in overrides:
        parsed = parser.parse_override(override)
        if not parsed.is_sweep_override():
            values.append([override])
        elif _is_for_hydra(override):
            raise ConfigError(f"{override}: the keys under hydra hold for a whole sweep, and cannot be swept.")
        elif parsed.is_discrete_sweep():  # only its sweeper can draw from an interval
            some = itertools.islice(parsed.sweep_string_iterator(), _TRIED_JOBS)
            values.append([quoted(f"{parsed.get_key_element()}={value}") for value in some])
    if not all(values):
        raise ConfigError("The sweep has no jobs: one of its ranges is empty.")
    rng, errors = random.Random(0), []
    for job in dict.fromkeys(tuple(rng.choice(own) if n else own[0] for own in values) for n in range(_TRIED_JOBS)):
        try:
            composition.compose(job, config_dir, config_name)
            return list(job)
        except ConfigError as error:
            errors.append(error)
    raise errors[0]


def _search_path(overrides: Sequence[str], config_dir: str | None) -> ConfigSearchPath:
    fixed = [override for override in overrides if not parse(override).is_sweep_override()]
    with composition.explained():
        return search_path(composition.locate_configs(fixed, config_dir)[0])


class _JobConfigs(ConfigLoaderImpl):
    """Composes each job as a command of its own would, and gives it its folder. Launchers pickle it."""

    def __init__(self, path: ConfigSearchPath, folder: SweepFolder, *sources: str | None) -> None:
        super().__init__(path)
        self._folder, self._sources = folder, sources

    def load_sweep_config(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        _refuse_search_on_test_data(master_config, self._folder)
        overrides = [quoted(override) for override in sweep_overrides]
        try:
            job = composition.compose([*overrides_of(master_config, "hydra"), *overrides], *self._sources)
            OmegaConf.copy_cache(master_config, job)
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


def _is_search(master: DictConfig) -> bool:
    """Any sweeper but Hydra's own chooses settings by what the jobs return."""
    return not master.hydra.sweeper._target_.endswith(".BasicSweeper")


def _refuse_search_on_test_data(master: DictConfig, folder: SweepFolder) -> None:
    is_search = _is_search(master) and not master.get("score_trained")
    for job in folder.jobs() if is_search and str(master.objective or "val/").startswith("val/") else ():
        if outcome(job.folder).result.get("monitor", {}).get("val_is_test"):
            raise ConfigError("val is the test split, which must not choose settings. Set dataset.val_fraction=0.1.")


def _choose_folder(master: DictConfig) -> Path:
    given = overrides_of(master, "hydra")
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
