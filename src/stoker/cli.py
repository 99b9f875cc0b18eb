"""The `stoker` command. Nothing here imports torch before a run really starts."""

import argparse
import logging
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from omegaconf import OmegaConf

from stoker import __version__, config
from stoker.errors import StokerError
from stoker.overrides import quoted

log = logging.getLogger(__name__)
log.addHandler(logging.NullHandler())
_FILE_ONLY = {"file_only": True}

_EXAMPLES = """\
examples:
  stoker dataset=ucf101                             train on generated demo data
  stoker dataset=ucf101 dataset.root=/data/UCF101   train on your download
  stoker dataset=ucf101 task=bench                  measure the loader
  stoker resume=outputs/RUN                         go on with a run
  stoker resume=outputs/RUN task=test               score its best checkpoint
  stoker dataset=ucf101 --cfg job                   show every key that can be overridden
"""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    status = 1
    try:
        _dispatch(_parse(arguments))
        status = 0
    except StokerError as error:
        log.error("%s", error, extra=_FILE_ONLY)
        print(f"Error: {error}", file=sys.stderr)
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            traceback.print_exc()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        status = 128 + signal.SIGINT
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except Exception:
        log.exception("The run failed.", extra=_FILE_ONLY)
        traceback.print_exc()
    if status == 0:
        sys.exit(0)
    _leave(status)


def _leave(status: int) -> NoReturn:
    """Exit without joining threads: one that hangs in a read would block `sys.exit` for ever."""
    for child in multiprocessing.active_children():
        child.kill()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="stoker",
        description="Stoker keeps GPUs fed: it trains, tests and benchmarks the data set that the overrides choose.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="+KEY=VALUE adds a key, ~KEY removes one")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the config and stop")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    parser.add_argument("-cd", "--config-dir", metavar="DIR", help="a folder with your own config groups")
    parser.add_argument("--version", action="version", version=f"stoker {__version__}")
    parser.add_argument("-h", "--help", action="store_true", help="show this help")
    options = parser.parse_intermixed_args(arguments)
    if options.help:
        groups = (f"  {group}: {', '.join(config.choices(group))}" for group in ("dataset", "task", "experiment"))
        parser.epilog = "\n".join([_EXAMPLES, "choices:", *groups])
        parser.print_help()
        parser.exit()
    return options


def _dispatch(options: argparse.Namespace) -> None:
    composed = config.compose([quoted(override) for override in options.overrides], options.config_dir)
    if options.cfg:
        shown = config.plain(composed, options.resolve) if options.cfg != "hydra" else {}
        if options.cfg != "job":
            shown["hydra"] = OmegaConf.to_container(composed.hydra)
        print(OmegaConf.to_yaml(shown), end="")
        return
    from stoker.runs import execute

    execute(composed)
