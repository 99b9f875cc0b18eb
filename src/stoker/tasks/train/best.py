"""Which checkpoint is `best.ckpt`."""

import math
from pathlib import Path

from stoker.app.run_folder import BEST, EARLIER_BEST, copy_checkpoint
from stoker.base import ranks
from stoker.lightning import checkpoints
from stoker.lightning.model import Model
from stoker.storage import writing


class Best:
    """Keeps `best.ckpt` at the first of the best validation scores.

    A run that stops in mid-epoch validates where an unbroken one would not. That score counts only until it resumes.
    """

    def __init__(self, model: Model, folder: Path, resumed: Path | None) -> None:
        self._model = model
        self._file, self._earlier = folder / BEST, folder / EARLIER_BEST
        # From the files, since `last.ckpt` may be older.
        self.score, self.is_of_a_stop = self._read(resumed and resumed / BEST)
        self._earlier_score, _ = self._read(resumed / EARLIER_BEST if resumed and self.is_of_a_stop else None)
        self._is_outdated = False

    def note_training(self) -> None:
        """A stop's score no longer counts. Its file stays until a validation has something to put in its place."""
        if self.is_of_a_stop:
            self.score, self.is_of_a_stop, self._is_outdated = self._earlier_score, False, True

    def offer(self, score: float, is_of_a_stop: bool) -> bool:
        """Whether a validation's score is the best so far. The caller must then save `best.ckpt`."""
        sign, is_first = 1 if self._model.monitor_mode == "max" else -1, ranks.position()[0] == 0
        with writing(self._file):
            if self._is_outdated and is_first and self._earlier.exists():
                self._earlier.replace(self._file)
            self._is_outdated = False
            if not math.isfinite(score) or (self.score is not None and sign * score <= sign * self.score):
                return False
            if is_of_a_stop and self.score is not None and not self.is_of_a_stop and is_first:
                copy_checkpoint(self._file, self._earlier)
        self.score, self.is_of_a_stop = score, is_of_a_stop
        return True

    def _read(self, path: Path | None) -> tuple[float | None, bool]:
        saved = checkpoints.read(path)["stoker"] if path and path.exists() else {"scores": {}}
        return saved["scores"].get(self._model.monitor), saved.get("of_a_stop", False)
