"""One job of a sweep: a `stoker` process that is skipped if it has finished, and resumed if it has not."""

import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple, TextIO, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from stoker.app import run_folder
from stoker.base import jobs
from stoker.config.overrides import key_of, overrides_of, quote
from stoker.storage import locked, writing

OUTPUT = "output.log"
STATUS = "status.json"
_LOCK = ".lock"
# submitit warns of a time limit or a preemption with this signal, and requeues the job in its handler.
_REQUEUE = signal.Signals[f"SIG{os.environ.get('SUBMITIT_PREEMPT_SIGNAL', 'USR2')}"]


class Outcome(NamedTuple):
    status: str
    """`done`, `failed`, `unfinished` or `not started`."""
    error: str
    result: dict[str, Any]


def outcome(folder: Path) -> Outcome:
    state, result = run_folder.read_json(folder / STATUS), run_folder.read_json(folder / run_folder.RESULT)
    status = state.get("status", "not started")
    return Outcome("unfinished" if status == "done" and not result else status, state.get("error", ""), result)


def wait_for(folder: Path) -> None:
    """Return when no process is running the job."""
    with _locked(folder):
        pass


class JobRunner:
    """The task function that a launcher calls, wherever it placed the job. It returns the job's objective."""

    def __init__(self, config_dir: str | None, config_name: str | None) -> None:
        main = sys.modules["__main__"]
        script = getattr(main, "__file__", None) if main.__spec__ is None else None
        self._command = [sys.executable, *([str(Path(script).absolute())] if script else ["-m", "stoker"])]
        for flag, value in (("--config-dir", config_dir), ("--config-name", config_name)):
            self._command += [f"{flag}={value}"] if value else []
        self._cwd = Path.cwd()

    def __call__(self, settings: DictConfig) -> float:
        hydra, config = HydraConfig.get(), cast(DictConfig, HydraConfig.instance().cfg)
        folder, name = Path(hydra.runtime.output_dir), str(hydra.sweep.subdir)
        searched = [override for override in overrides_of(config, "hydra") if key_of(override) == "hydra.searchpath"]
        # With several SLURM tasks in a job, each starts one rank, and the first keeps the records.
        with _locked(folder) if jobs.is_first_rank() else nullcontext() as lock:
            if outcome(folder).status == "done":
                print(f"[{name}] Finished earlier, so skipped.", file=sys.stderr)
            while outcome(folder).status != "done":
                if not self._attempt([*searched, *overrides_of(config)], folder, name, lock):
                    break
        value = objective(outcome(folder), settings.get("objective"))
        return _worst(hydra.sweeper) if value is None else value

    def _attempt(self, overrides: Sequence[str], folder: Path, name: str, lock: int | None) -> bool:
        """Run the job's process to its end. True if it was told to stop and this process was not."""
        if run_folder.latest_checkpoint(folder):
            print(f"[{name}] Going on from its last checkpoint.", file=sys.stderr)
        command = [*self._command, "--continue", *overrides, f"hydra.run.dir={quote(str(folder))}", "hydra.mode=RUN"]
        _write_status(folder, "unfinished")
        log = folder / OUTPUT if jobs.is_first_rank() else Path(os.devnull)
        # Into a file, not a pipe: the job then never waits for this process, nor dies with it.
        with log.open("ab") as sink, log.open(encoding="utf-8", errors="replace") as source:
            source.seek(0, os.SEEK_END)
            with _signals_held() as received:
                process = subprocess.Popen(
                    command,
                    cwd=self._cwd,
                    env={**os.environ, "PYTHONUNBUFFERED": "1"},
                    stdin=subprocess.DEVNULL,
                    stdout=sink if jobs.is_first_rank() else None,
                    stderr=subprocess.STDOUT,
                    pass_fds=[lock] if lock else [],  # the job stays locked for as long as its process lives
                    preexec_fn=_leave_signals_to_parent,
                )
                error = _follow(process, source, name, received)
                if process.returncode == 0:
                    _write_status(folder, "done")
                elif not received:
                    _write_status(folder, "failed", error or _ending(process.returncode))
        # submitit ignores SIGTERM, so that SLURM's preemption does not look like the job's end.
        return received == [signal.SIGTERM]


def _follow(process: "subprocess.Popen[bytes]", output: TextIO, name: str, received: list[int]) -> str:
    """Show the job's output until it ends, pass on requests to stop, and return its last error message."""
    error, pending, passed_on = "", "", 0
    while True:
        has_ended = process.poll() is not None
        while part := output.readline():
            pending += part
            if pending.endswith("\n"):
                with suppress(OSError):
                    print(f"[{name}] {pending}", end="", file=sys.stderr, flush=True)
                if match := re.match(r"Error: (.+)|(?:\[rank\d+\]: )?([\w.]+(?:Error|Exception)(?::.*)?)$", pending):
                    error = match[1] or match[2]
                pending = ""
        if has_ended:
            return error
        if len(received) > passed_on:
            passed_on = len(received)
            # Training answers SIGTERM with a checkpoint. A second Ctrl-C does not wait for it.
            process.send_signal(signal.SIGKILL if received.count(signal.SIGINT) > 1 else signal.SIGTERM)
        time.sleep(0.1)


@contextmanager
def _signals_held() -> Iterator[list[int]]:
    """Collect the signals that would end this process, and raise them once the job has stopped."""
    received: list[int] = []
    held = (signal.SIGINT, signal.SIGTERM, _REQUEUE) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in held}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    for caught in dict.fromkeys(received):
        signal.raise_signal(caught)


def _leave_signals_to_parent() -> None:
    """A terminal and SLURM signal every process of a job, and these two would end it with no checkpoint."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(_REQUEUE, signal.SIG_IGN)


@contextmanager
def _locked(folder: Path) -> Iterator[int | None]:
    with ExitStack() as stack:
        with writing(folder):
            try:
                descriptor = stack.enter_context(locked(folder / _LOCK, 0))
            except BlockingIOError:
                print(f"Waiting for the process that is running {folder}", file=sys.stderr, flush=True)
                descriptor = stack.enter_context(locked(folder / _LOCK))
        yield descriptor


def _ending(code: int) -> str:
    return f"ended by {signal.Signals(-code).name}" if code < 0 else f"ended with exit code {code}"


def objective(ended: Outcome, metric: str | None) -> float | None:
    """What a job returns to its sweeper: its `metric`, or else the best value of its model's monitor."""
    result = ended.result if ended.status == "done" else {}
    value = result.get("metrics", {}).get(metric) if metric else result.get("monitor", {}).get("best")
    return None if value is None else float(value)


def _worst(sweeper: DictConfig) -> float:
    """What a job without a result returns. NaN or an exception would end the search of Optuna's sweeper."""
    maximises = "maximize" in str(sweeper.get("direction")) or OmegaConf.select(sweeper, "optim.maximize")
    return -math.inf if maximises else math.inf


def _write_status(folder: Path, status: str, error: str = "") -> None:
    if jobs.is_first_rank():
        if status == "unfinished":
            (folder / run_folder.RESULT).unlink(missing_ok=True)
        run_folder.write_json(folder / STATUS, {"status": status, "error": error})
