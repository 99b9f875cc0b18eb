"""The terminal and the run's log file."""

import logging
import logging.handlers
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stoker.base import jobs
from stoker.config.secrets import without_secrets

_NOISE = (
    r"Checkpoint directory .* exists",
    r"The number of training batches .* is smaller than the logging interval",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    r"Found \d+ module\(s\) in eval mode",
    r"The `srun` command is available",
    r"Total length of `list` across ranks is zero",  # there is no validation split
    r"It is recommended to use `self.log.*sync_dist",  # with model=custom, each rank evaluates all samples
    r"You have overridden `on_before_batch_transfer`",  # model=custom does
    r".*Experiment logs directory .* exists",
)

logged_warnings: list[str] = []
"""What this process has warned of, for `result.json`."""

# It holds records back until it has a file, so that a command that is refused leaves a run's log as it was.
_for_file = logging.handlers.MemoryHandler(capacity=0)


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_secrets(super().format(record))


class _Terminal(logging.Handler):
    """Looks `sys.stderr` up each time, so that a progress bar can keep messages above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "file_only", False):
            text = self.format(record)
            if is_warning := record.levelno >= logging.WARNING:
                logged_warnings.append(text)
            print("Warning: " * is_warning + text, file=sys.stderr, flush=True)


def start_logging() -> None:
    """Log to the terminal. Ranks other than the first only warn."""
    level = logging.INFO if jobs.is_first_rank() else logging.WARNING
    (terminal := _Terminal()).setFormatter(_Redacting())
    logging.basicConfig(level=level, handlers=[terminal, _for_file], force=True)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)


def log_to(path: Path) -> None:
    """Append what was logged so far to this file, and all that follows."""
    if jobs.is_first_rank() and not _for_file.target and _for_file in logging.root.handlers:
        file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        file.setFormatter(_Redacting("%(asctime)s %(levelname)s %(message)s"))
        _for_file.setTarget(file)
        _for_file.flush()


@contextmanager
def without_banners() -> Iterator[None]:
    """For making a `Trainer` in someone else's program, whose logging is left as it was."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.INFO))
    try:
        with warnings.catch_warnings():
            for message in (*_NOISE, r".PU available but not used"):
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        logging.disable(disabled)


def quiet_lightning() -> None:
    """Call it after importing Lightning, which sets its own level: its banners and tips bury the log."""
    for name in ("pytorch_lightning", "lightning_fabric", "lightning", "lightning.pytorch", "lightning.fabric"):
        logger = logging.getLogger(name)
        logger.setLevel(logging.WARNING)
        logger.handlers.clear()
        logger.propagate = True
