"""A command that SLURM or torchrun starts again finds the folder that it had, and one that SLURM warns is requeued."""

import functools
import hashlib
import itertools
import logging
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from stoker.base import jobs
from stoker.config.composition import latest_checkpoint
from stoker.storage.files import replacing

log = logging.getLogger(__name__)

WARNING_SIGNAL = signal.SIGUSR1
_PATIENCE_S = 90  # of the 120 by which the warning usually precedes the time limit
_warnings: list[int] = []


class Record:
    """A file that names the folder of one command of one job."""

    def __init__(self, parent: Path, command: Sequence[str]) -> None:
        self._records = parent / ".restarts"
        if jobs.in_slurm():
            job = _name(os.environ.get("SLURM_CLUSTER_NAME"), jobs.slurm_job(), *command)
            self._path = self._records / f"{job}.{self._turn(job)}"
        else:
            # Among several nodes, any one's agent may be replaced. A lone agent is the job, whose id is often "none".
            agent = jobs.starter() if os.environ.get("GROUP_WORLD_SIZE", "1") == "1" else None
            self._path = self._records / _name(os.environ["TORCHELASTIC_RUN_ID"], agent, *command)
        self._found = self._path.with_name(f"{self._path.name}.found")

    def folder(self) -> Path | None:
        if not jobs.in_torchrun() and not int(os.environ.get("SLURM_RESTART_COUNT", 0)):
            return None  # a record can only be the one that the first rank has just made
        with suppress(OSError):
            if (folder := self._path.readlink()).is_dir():
                return folder
        return None

    def has_saved(self, folder: Path) -> bool:
        """Whether the job has written a checkpoint there. No rank writes one before all have asked, so they agree."""
        with suppress(OSError):
            return self._found.readlink() != _stamp(folder)
        return True

    def keep(self, folder: Path) -> None:
        with suppress(OSError):
            if self._path.readlink() == folder:
                return
        try:
            for link, target in ((self._found, _stamp(folder)), (self._path, folder)):
                with replacing(link) as temporary:
                    temporary.symlink_to(target)
        except OSError as error:
            _warn_of_no_record(self._records, error.strerror)

    def end(self) -> None:
        """The command is done. SLURM may run its script again, but under torchrun it would be a new run."""
        if not jobs.in_slurm():
            for link in (self._path, self._found):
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


def record_of(parent: Path, command: Sequence[str]) -> Record | None:
    return Record(parent, command) if jobs.in_slurm() or jobs.in_torchrun() else None


@functools.cache
def _warn_of_no_record(records: Path, reason: str | None) -> None:
    log.warning("Cannot make a link in %s (%s), so a restarted job needs resume= to find its folder.", records, reason)


def _stamp(folder: Path) -> Path:
    checkpoint = latest_checkpoint(folder)
    return Path(str(checkpoint and checkpoint.stat().st_mtime_ns))


def _name(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def listen(can_go_on: bool) -> None:
    """Note SLURM's warning, which would otherwise end the process. Training answers it at its next step.

    If no step comes in time, as in a long validation, a task that `can_go_on` is requeued with what it has saved.
    """

    def note(number: int, _: object) -> None:
        if can_go_on and jobs.is_first_rank() and not _warnings:
            signal.signal(signal.SIGALRM, lambda *_: requeue())
            signal.alarm(_PATIENCE_S)
        _warnings.append(number)

    if jobs.in_slurm():
        signal.signal(WARNING_SIGNAL, note)


def answer() -> None:
    """The caller will requeue the job, however long its saving takes."""
    signal.alarm(0)


def was_warned() -> bool:
    return bool(_warnings)


@functools.cache
def requeue() -> None:
    try:
        subprocess.run(["scontrol", "requeue", jobs.slurm_job()], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = str(getattr(error, "stderr", error)).strip()
        log.warning("SLURM did not requeue the job: %s. Submit it with sbatch --requeue.", reason)
    else:
        log.info("The job is requeued, and will go on from what it has saved.")
