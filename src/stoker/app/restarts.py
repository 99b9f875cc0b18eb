"""A command that SLURM or torchrun starts again finds the folder that it had, and one that SLURM warns is requeued."""

import functools
import hashlib
import itertools
import logging
import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from stoker.base import jobs
from stoker.base.errors import ConfigError
from stoker.config.stored import latest_checkpoint
from stoker.storage import replacing

log = logging.getLogger(__name__)

WARNING_SIGNAL = signal.SIGUSR1
_PATIENCE_S = 90  # of the 120 by which the warning usually precedes the time limit
_signals_received: list[int] = []


class Record:
    """Links in `.restarts` that name the folder of one command of one job, and what it started with."""

    def __init__(self, parent: Path, settings: str) -> None:
        """`settings` is a digest of the command's config."""
        self._records, self._settings, command = parent / ".restarts", Path(settings), sys.argv[1:]
        if jobs.in_slurm():
            job = _name(os.environ.get("SLURM_CLUSTER_NAME"), jobs.slurm_job(), *command)
            self._path = self._records / f"{job}.{self._turn(job)}"
        else:
            # A lone agent is the job. Among several nodes any agent may be replaced, and the job's id is often "none".
            job = jobs.starter() if os.environ.get("GROUP_WORLD_SIZE", "1") == "1" else settings
            self._path = self._records / _name(os.environ["TORCHELASTIC_RUN_ID"], job, *command)
        self._checkpoint_link = self._path.with_name(f"{self._path.name}.found")
        self._settings_link = self._path.with_name(f"{self._path.name}.config")

    def folder(self) -> Path | None:
        """The folder that the job had before it was restarted."""
        if not jobs.in_torchrun() and not int(os.environ.get("SLURM_RESTART_COUNT", 0)):
            return None  # a record can only be the one that the first rank has just made
        if not self._path.is_dir():
            return None
        folder = self._path.readlink()
        if self._settings_link.is_symlink() and self._settings_link.readlink() != self._settings:
            raise ConfigError(
                "This job was restarted, and its YAML files have changed since it began. "
                f"Go on with the settings that it had by resume={shlex.quote(str(folder))}"
            )
        return folder

    def has_saved(self, folder: Path) -> bool:
        """Whether the job has written a checkpoint there. No rank writes one before all have asked, so they agree."""
        with suppress(OSError):
            return self._checkpoint_link.readlink() != _stamp(folder)
        return True

    def keep(self, folder: Path) -> None:
        """Record the job's folder."""
        links = {self._checkpoint_link: _stamp(folder), self._settings_link: self._settings, self._path: folder}
        try:
            for link in () if self._path.is_symlink() and self._path.readlink() == folder else links:
                with replacing(link) as temporary:
                    temporary.symlink_to(links[link])
        except OSError as error:
            _warn_of_no_record(self._records, error.strerror)

    def end(self) -> None:
        """The command is done. SLURM may run its script again, but under torchrun it would be a new run."""
        for link in () if jobs.in_slurm() else (self._path, self._checkpoint_link, self._settings_link):
            with suppress(OSError):
                link.unlink()

    def _turn(self, job: str) -> int:
        """How often the job's script has run the same command before. All ranks of a step get the same answer."""
        starter = Path(_name(jobs.starter()))
        turn = 0
        with suppress(OSError):  # `keep` meets the same fault, and says so
            self._records.mkdir(parents=True, exist_ok=True)
            for turn in itertools.count():
                claim = self._records / f"{job}.{turn}.start{os.environ.get('SLURM_RESTART_COUNT', 0)}"
                with suppress(FileExistsError):
                    claim.symlink_to(starter)
                if claim.readlink() == starter:
                    break
        return turn


@functools.cache
def _warn_of_no_record(records: Path, reason: str | None) -> None:
    log.warning("Cannot make a link in %s (%s), so a restarted job needs resume= to find its folder.", records, reason)


def _stamp(folder: Path) -> Path:
    checkpoint = latest_checkpoint(folder)
    return Path(str(checkpoint and checkpoint.stat().st_mtime_ns))


def _name(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def listen(is_resumable: bool) -> None:
    """Note SLURM's warning, which would otherwise end the process. Training answers it at its next step.

    If no step comes in time, as in a long validation, a task that `is_resumable` is requeued with what it has saved.
    """

    def note(number: int, _: object) -> None:
        if is_resumable and jobs.is_first_rank() and not _signals_received:
            signal.signal(signal.SIGALRM, lambda *_: requeue())
            signal.alarm(_PATIENCE_S)
        _signals_received.append(number)

    if jobs.in_slurm():
        signal.signal(WARNING_SIGNAL, note)


def answer() -> None:
    """The caller will requeue the job, however long its saving takes."""
    signal.alarm(0)


def was_warned() -> bool:
    """Whether SLURM has signalled that the job's time is nearly up."""
    return bool(_signals_received)


@functools.cache
def requeue() -> None:
    try:
        subprocess.run(["scontrol", "requeue", jobs.slurm_job()], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = str(getattr(error, "stderr", error)).strip()
        log.warning("SLURM did not requeue the job: %s. Submit it with sbatch --requeue.", reason)
    else:
        log.info("The job is requeued, and will go on from what it has saved.")
