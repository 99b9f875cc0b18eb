"""The `stoker` command. Nothing here imports torch before a run really starts, nor Hydra for `--help`."""

import argparse
import gc
import logging
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from stoker import __version__
from stoker.base import plugins
from stoker.base.errors import ConfigError, StokerError, suggest
from stoker.config import discovery

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())
_FILE_ONLY = {"file_only": True}

_EXAMPLES = """\
examples:
  stoker dataset=NAME                        train on generated demo data
  stoker dataset=NAME dataset.root=PATH      train on your download
  stoker dataset=NAME task=bench             measure the loader
  stoker dataset=NAME --cfg job              show every key that can be overridden
  stoker -m dataset=NAME seed=0,1,2          sweep, and end with a table
  stoker resume=outputs/RUN                  go on with a run
  stoker resume=outputs/RUN task=test        score its best checkpoint
  stoker task=list                           list the data sets, models and transforms
"""
_PRINTING_TASKS = ("list", "cache")  # they need no data set and no folder
_RESUMABLE_TASKS = ("train", "extract")
_EVALUATING_TASKS = ("test", "predict", "export")
_FRAMEWORKS = ("pytorch_lightning", "lightning_fabric", "lightning", "torch")
_INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    status = 1
    try:
        _dispatch(_parse(sys.argv[1:] if arguments is None else arguments))
        status = 0
    except StokerError as error:
        log.error("%s", error, extra=_FILE_ONLY)
        _print_error(f"Error: {error}\n")
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            _print_error(traceback.format_exc())
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        status = 128 + signal.SIGINT
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except Exception as error:
        log.exception("The run failed.", extra=_FILE_ONLY)
        _print_traceback(error)
    if status == 0:
        sys.exit(0)
    _leave(status)


def _print_traceback(error: Exception) -> None:
    """Without the dozens of calls by which Lightning and torch reach the code at fault. The log has them all."""
    shown = traceback.TracebackException.from_exception(error)
    packages = [frame.f_globals.get("__package__") or "" for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [place for place, package in enumerate(packages) if package.partition(".")[0] not in _FRAMEWORKS]
    if os.environ.get("HYDRA_FULL_ERROR") != "1":
        shown.stack[:] = [frame for place, frame in enumerate(shown.stack) if place in own or place > own[-1]]
    _print_error("".join(shown.format()))


def _print_error(text: str) -> None:
    from stoker.config.secrets import without_secrets

    print(without_secrets(text), end="", file=sys.stderr)


def _leave(status: int) -> NoReturn:
    """Exit without joining threads: one that hangs in a read would block `sys.exit` for ever."""
    for child in multiprocessing.active_children():
        child.kill()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="stoker",
        usage="stoker [OPTIONS] KEY=VALUE ...",
        description="Stoker keeps GPUs fed: it trains, tests and benchmarks the data set that the overrides choose.",
        formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=31, width=110),
        add_help=False,
    )
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="+KEY=VALUE adds a key, ~KEY removes one")
    add("-m", "--multirun", action="store_true", help="run each combination of KEY=A,B as a job")
    add("-c", "--cfg", choices=["job", "hydra", "all"], metavar="job", help="print the config (or: hydra, all)")
    add("-p", "--package", metavar="KEY", help="with --cfg, print only this part")
    add("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    add("-i", "--info", nargs="?", const="all", choices=_INFO, metavar="WHAT", help="print how Hydra composed it")
    add("-cd", "--config-dir", metavar="DIR", help="a folder with your own config groups")
    add("-cn", "--config-name", metavar="NAME", help="a file in that folder to start from")
    add("--continue", dest="continues", action="store_true", help=argparse.SUPPRESS)  # for a sweep's jobs
    add("--version", action="version", version=f"stoker {__version__}")
    add("-h", "--help", action="store_true", help="show this help")
    options, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}. Settings have no dashes, as in dataset=images.")
    if options.help or not arguments:
        folders = discovery.config_folders(config_dir=options.config_dir)
        groups = ("dataset", "task", "experiment", "launcher")
        choices = (f"  {group}: {', '.join(discovery.config_choices(group, folders))}" for group in groups)
        parser.epilog = "\n".join([_EXAMPLES, "choices:", *choices])
        parser.print_help()
        parser.exit(0 if options.help else 2, None if options.help else "\nChoose a data set with dataset=NAME.\n")
    return options


def _dispatch(options: argparse.Namespace) -> None:
    # A run that somebody sent may lie in the current folder, where Hydra and others would find modules to import.
    if any(override.lstrip("+").startswith(("resume=", "ckpt=", "task=report")) for override in options.overrides):
        os.environ["PYTHONSAFEPATH"] = "1"
    else:
        plugins.make_importable(Path.cwd())
    from hydra.types import RunMode

    from stoker.app import console, restarts
    from stoker.app.sweep import launch
    from stoker.config import composition
    from stoker.config.instantiate import instantiate_task
    from stoker.config.overrides import quoted

    sweeping = options.multirun or "hydra.mode=MULTIRUN" in options.overrides
    overrides = [quoted(override, sweeping) for override in options.overrides]
    sources = options.config_dir, options.config_name
    console.start_logging()
    if options.cfg or options.info:
        return _show(options, launch.first_job(overrides, *sources) if sweeping else overrides)
    if sweeping or (composed := composition.compose(overrides, *sources)).hydra.mode == RunMode.MULTIRUN:
        return launch.run(overrides, *sources)
    if (task := composed.task.get("name")) in _PRINTING_TASKS:
        settings = composition.plain(composed)
        return _print(instantiate_task(settings).report(settings, overrides, options.config_dir) + "\n")
    if task in _EVALUATING_TASKS and not composed.get("dataset") and not composed.ckpt:
        raise ConfigError(f"task={task} needs a trained model: give its folder as resume=RUN.")
    needs_data = str(composed.task.get("_target_")).startswith("stoker.") and task not in ("report", *_EVALUATING_TASKS)
    if needs_data and not composed.get("dataset"):
        known = discovery.config_choices("dataset", composition.locate_configs(overrides, *sources)[0])
        raise ConfigError(f"Choose a data set with dataset=NAME. {suggest('', known)}")
    with composition.explained():
        os.environ.update(composed.hydra.job.env_set)
    restarts.listen(is_resumable=task in _RESUMABLE_TASKS)  # before the slow imports
    # The collector would walk all that torch and Lightning define again and again, until the process has ended.
    gc.disable()
    from stoker.app.runs import execute

    gc.freeze()
    gc.enable()
    return execute(composed, options.continues)


def _print(text: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # a reader such as `head` may stop early
    print(text, end="", flush=True)


def _show(options: argparse.Namespace, overrides: list[str]) -> None:
    """What `--cfg` and `--info` print."""
    from omegaconf import OmegaConf

    from stoker.config import composition, hydra_internals

    composed = composition.compose(overrides, options.config_dir, options.config_name)
    shown: Any = composition.plain(composed, options.resolve)
    if not options.cfg:
        folders, name = composition.locate_configs(overrides, options.config_dir, options.config_name)
        loader = hydra_internals.ConfigLoaderImpl(hydra_internals.search_path(folders))
        return hydra_internals.Hydra("stoker", loader).show_info(options.info, name, overrides)
    if options.cfg != "job":
        shown = (shown if options.cfg == "all" else {}) | {"hydra": OmegaConf.to_container(composed.hydra)}
    for key in options.package.split(".") if options.package not in (None, "_global_") else []:
        if not isinstance(shown, dict) or key not in shown:
            offer = suggest(key, shown if isinstance(shown, dict) else [])
            raise ConfigError(f"--package {options.package}: there is no key {key!r}. {offer}")
        shown = shown[key]
    is_nested = isinstance(shown, dict | list)
    return _print(OmegaConf.to_yaml(shown) if is_nested else f"{'null' if shown is None else shown}\n")
