"""Checkpoint files: written whole or not at all, and read without running code."""

import functools
import io
import logging
import os
import pickle
import zipfile
from collections.abc import Sized
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from stoker.base.errors import ConfigError
from stoker.lightning import resume
from stoker.storage import replacing, writing

log = logging.getLogger(__name__)


class AtomicWrites(TorchCheckpointIO):
    """Lightning stages its write in the temporary folder, from where the move may be a copy that a kill cuts."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        content = io.BytesIO()  # writing to a file itself, torch hides a full disk behind another error
        torch.save(checkpoint, content)
        with writing(path):
            for abandoned in Path(path).parent.glob(f".{Path(path).name}.*.partial"):
                abandoned.unlink()
            with replacing(Path(path)) as temporary, temporary.open("wb") as file:
                file.write(content.getbuffer())
                file.flush()
                os.fsync(file.fileno())


def read_weights(path: Path) -> Any:
    """Load a file that `torch.save` wrote onto the CPU, checking its checksums and running none of its code.

    Args:
        path: The file. It may hold only tensors and plain values.
    """
    if not path.is_file():
        raise ConfigError(f"There is no checkpoint at {path}." + " For a run's folder, use resume=." * path.is_dir())
    advice = " Restore it, or delete it and the run's other checkpoint is used." * (path.parent.name == "checkpoints")
    try:
        _verify(path, (status := path.stat()).st_mtime_ns, status.st_ino)
        return torch.load(path, map_location="cpu", weights_only=True)
    except zipfile.BadZipFile as error:
        raise ConfigError(f"{path} is damaged: {error}.{advice}") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise ConfigError(f"{path} is damaged, or holds more than tensors and plain values.{advice}") from error


@functools.cache
def _verify(path: Path, *version: int) -> None:
    """torch writes a checksum of each part, and does not read it."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            for part in archive.infolist():
                with archive.open(part) as content:
                    while part.CRC and content.read(1 << 22):  # 0 where they were turned off
                        pass


def read(path: Path) -> dict[str, Any]:
    """The checkpoint of a run."""
    checkpoint = read_weights(path)
    if not isinstance(checkpoint, dict) or "stoker" not in checkpoint:
        raise ConfigError(f"{path} is not a checkpoint of a Stoker run.")
    resume.check_format(checkpoint["stoker"]["format"])
    return checkpoint


def load_weights(model: torch.nn.Module, path: Path, classes: Sized | None) -> None:
    """Give `model` a checkpoint's weights. With another number of `classes`, the layers that score them stay new."""
    checkpoint = read(path)
    state = checkpoint["state_dict"]
    counts = len(checkpoint["stoker"]["info"].get("classes") or ()), len(classes or ())

    def differs_in_classes_alone(saved: Any, own: Any) -> bool:
        sizes = zip(getattr(saved, "shape", ()), getattr(own, "shape", ()), strict=False)
        return {(old, new) for old, new in sizes if old != new} == {counts}

    fresh = {name: own for name, own in model.state_dict().items() if differs_in_classes_alone(state.get(name), own)}
    if fresh:
        log.info("The checkpoint has %d classes and the data %d, so these start afresh: %s", *counts, ", ".join(fresh))
        state = state | fresh
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip()[:200]
        raise ConfigError(
            f"{path} does not fit this model: {first}\nUse the model.* that it was trained with."
        ) from error
