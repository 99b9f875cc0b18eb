"""The UCF101 datamodule."""

import logging
import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import NDArray

import stoker

from ..classification.datamodule import ClassificationData, Files
from ..classification.folders import ClassFolders
from ..given import picture
from ..media_files import VIDEOS
from .demo import write_demo
from .layout import OfficialLists, find_layout

log = logging.getLogger(__name__)

_GROUP = re.compile(r"(.*_g\d+)_c\d+\.\w+$")


def _scene_of(name: str) -> str:
    """Clips of one `_gNN` share an actor and a scene. Any other video is a group of its own."""
    name = name.casefold()
    return match[1] if "_g" in name and (match := _GROUP.match(name)) else name


class Videos(Files):
    def __getitem__(self, index: int) -> dict[str, Any]:
        video = stoker.Video.open(self.file(index), self._cache)
        if (stretches := self._entries.stretches) is None:
            return {"video": video, **self._label(index)}
        frames = stretches.frames(index, video.times())
        return {"video": video.select(frames), "frames": frames, **self._label(index)}

    def name(self, index: int) -> str:
        stretches = self._entries.stretches
        return super().name(index) + (stretches.suffix(index) if stretches else "")

    def groups(self) -> NDArray[Any]:
        given = self._entries.groups
        return np.array(list(map(_scene_of, self._entries.names.tolist()))) if given is None else given

    def fingerprint(self) -> object:
        """Unless a table lists the files, as the first release's checkpoints have it."""
        if self._entries.groups is not None:
            return super().fingerprint()
        labels = None if self._labels is None else self._labels.tobytes()
        return self._entries.names.tolist(), labels, self._sizes(range(len(self)))


class UCF101(ClassificationData):
    """Action recognition from videos. A sample has `video` [3,T,H,W] and `label`; `clip` adds `frames`."""

    name = "ucf101"
    kind = VIDEOS
    source_type = Videos
    scene_of = _scene_of

    def __init__(
        self,
        root: str | Path | None = None,
        fold: Literal[1, 2, 3] = 1,
        manifest: str | Path | None = None,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, manifest=manifest, **options)
        self.fold = operator.index(fold)
        if manifest is not None and fold != 1:
            raise stoker.ConfigError(f"dataset.fold={fold} chooses official lists, which dataset.manifest replaces.")

    def find_layout(self, known: Sequence[str] | None) -> OfficialLists | ClassFolders:
        return find_layout(self.root, self.fold, known)

    def default_val_fraction(self) -> float:
        return 0.2 if not isinstance(self.layout, OfficialLists) and self.splits() == ["train"] else 0.0

    def sample_of(self, given: Any) -> dict[str, Any]:
        return {"video": picture(given, stoker.Video, lambda file: stoker.Video.open(file, self.cache))}

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"fold": self.fold if isinstance(self.layout, OfficialLists) else None}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if (fold := state_dict.get("fold")) not in (None, self.fold) and isinstance(self.layout, OfficialLists):
            log.warning(
                "The model was trained on fold %d, which holds fold %d's test videos. That flatters its scores: "
                "train a model for each fold.",
                fold,
                self.fold,
            )
