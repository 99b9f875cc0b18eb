"""The terminal and the run's log file."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NOISE = (
    r"Checkpoint directory .* exists",
    r"The number of training batches .* is smaller than the logging interval",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    r"Found \d+ module\(s\) in eval mode",
    r"The `srun` command is available",
    r"Total length of `list` across ranks is zero",  # there is no validation split
    r".*Experiment logs directory .* exists",
)


class _Terminal(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        return f"Warning: {text}" if record.levelno >= logging.WARNING else text


class _Stderr(logging.Handler):
    """Looks `sys.stderr` up each time, so that a progress bar can keep messages above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


class _LogFile(logging.FileHandler):
    """It holds its records back until `begin`, so that a command that is refused leaves a run's log as it was."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, encoding="utf-8", errors="backslashreplace", delay=True)
        self._held: list[logging.LogRecord] | None = []

    def emit(self, record: logging.LogRecord) -> None:
        if self._held is not None:
            self._held.append(record)
        elif Path(self.baseFilename).parent.exists():  # that of a refused command has been removed
            super().emit(record)

    def begin(self) -> None:
        held, self._held = self._held or [], None
        for record in held:
            self.handle(record)


def start_logging(file: Path | None) -> None:
    """Log to the terminal and to `file`. Ranks other than the first have no file, and only warn."""
    handlers: list[logging.Handler] = [_Stderr()]
    handlers[0].setFormatter(_Terminal())
    handlers[0].addFilter(lambda record: not getattr(record, "file_only", False))
    if file:
        handlers.append(_LogFile(file))
    level = logging.INFO if file else logging.WARNING
    logging.basicConfig(level=level, format="%(asctime)s %(levelname)s %(message)s", handlers=handlers, force=True)
    for message in _NOISE:
        warnings.filterwarnings("ignore", message)


def begin_file() -> None:
    for handler in logging.getLogger().handlers:
        if isinstance(handler, _LogFile):
            handler.begin()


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
