"""A command that SLURM or torchrun starts again finds the folder that it had, and one that SLURM warns is requeued."""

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
from stoker.storage.files import replacing, writing

log = logging.getLogger(__name__)

WARNING_SIGNAL = signal.SIGUSR1
_warnings: list[int] = []


class Record:
    """A file that names the folder of one command of one job."""

    def __init__(self, parent: Path, command: Sequence[str]) -> None:
        self._records = parent / ".restarts"
        if jobs.in_slurm():
            job = _name(os.environ.get("SLURM_CLUSTER_NAME"), jobs.slurm_job(), *command)
            self._path = self._records / f"{job}.{self._turn(job)}"
        else:
            self._path = self._records / _name(os.environ["TORCHELASTIC_RUN_ID"], jobs.starter(), *command)

    def folder(self) -> Path | None:
        with suppress(FileNotFoundError):
            if (folder := self._path.readlink()).is_dir():
                return folder
        return None

    def keep(self, folder: Path) -> None:
        with writing(self._path), replacing(self._path) as temporary:
            temporary.symlink_to(folder)

    def _turn(self, job: str) -> int:
        """How often the job's script has run the same command before. All ranks of a step get the same answer."""
        starter = Path(_name(jobs.starter()))
        with writing(self._records):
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


def _name(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def listen() -> None:
    """Note SLURM's warning, which would otherwise end the process. Training answers it at its next step."""
    if jobs.in_slurm():
        signal.signal(WARNING_SIGNAL, lambda number, _: _warnings.append(number))


def was_warned() -> bool:
    return bool(_warnings)


def requeue() -> None:
    try:
        subprocess.run(["scontrol", "requeue", jobs.slurm_job()], check=True, capture_output=True, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = str(getattr(error, "stderr", error)).strip()
        log.warning("SLURM did not requeue the job: %s. Submit it with sbatch --requeue.", reason)
    else:
        log.info("The job is requeued, and will go on from here.")
