"""The UCF101 datamodule."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Unpack

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

import stoker

from ..classification.catalog import Catalog
from ..classification.columns import Columns
from ..classification.datamodule import ClassificationData, Globs, LabelledFiles, TargetName
from ..readers.files import VIDEOS
from ..readers.pictures import MediaOpener, as_picture
from .demo import write_demo
from .official_lists import find_folders, read_official_lists
from .windows import Windows

Seconds = Annotated[float, Field(ge=0.01, allow_inf_nan=False)]

_GROUP = re.compile(r"(.*_g\d+)_c\d+\.\w+$")


def _scene_of(name: str, home: str = "", train_home: str = "") -> str:
    """Clips of one `_gNN` share an actor and a scene, in whichever split's folder. Any other video is on its own."""
    name = name.casefold()
    match = "_g" in name and _GROUP.match(name)
    return train_home.casefold() + match[1].removeprefix(home.casefold()) if match else name


class VideoFiles(LabelledFiles):
    """A split of videos, or of stretches of them."""

    train_home = ""

    def __getitem__(self, index: int) -> dict[str, Any]:
        video = self._opener.video(self._files.content(index))
        if (stretches := self._files.stretches) is None:
            return {"video": video, **self._label(index)}
        frames = stretches.frames(index, video.times())
        return {"video": video.select(frames), "frames": frames, **self._label(index)}

    def name(self, index: int) -> str:
        stretches = self._files.stretches
        return super().name(index) + (stretches.suffix(index) if stretches else "")

    def groups(self) -> NDArray[Any]:
        if (files := self._files).groups is not None:
            return files.groups
        return np.array([_scene_of(name, files.home, self.train_home) for name in files.names.tolist()])

    def fingerprint(self) -> object:
        """Without a table, it has the form that checkpoints of format 1 hold."""
        if self._files.groups is not None:
            return super().fingerprint()
        return self._files.names.tolist(), None if self._labels is None else self._labels.tobytes(), self._sizes(1)


class UCF101(ClassificationData):
    """Videos to classify: UCF101 as downloaded, a folder for each class, or a table.

    A sample has `video` [3,T,H,W] and `label`. The `clip` step adds `frames`.

    Args:
        root: The download, or class folders. Without it, demo data is used.
        fold: Which of UCF101's three official splits to use; or with `folds`, which part of train is val.
        manifest: A CSV file with `path` and `label`, and perhaps `split`, `group`, `start` and `end`.
        accept: The names of probable mistakes to read on past. Each error gives its own.
        include: A glob or several, from the root: the files that are samples. One that starts with `!` excludes.
        columns: The table's own titles for its columns. `label` may be a list, for tags or values.
        target: What a label is: one of the `classes`, which is the default, several `tags`, or numeric `values`.
        window: Cut each video of val and test into windows of this many seconds, which are samples of their own.
        hop: The seconds from one window to the next. By default half a window.
    """

    name = "ucf101"
    kind = VIDEOS
    scene_of = _scene_of
    write_demo = staticmethod(write_demo)

    def __init__(  # type: ignore[misc]  # the options have `fold` too
        self,
        root: str | Path | None = None,
        fold: PositiveInt = 1,
        manifest: str | Path | None = None,
        accept: Sequence[str] = (),
        include: Globs = None,
        columns: Columns | None = None,
        target: TargetName | None = None,
        window: Seconds | None = None,
        hop: Seconds | None = None,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        # With `folds`, it is a fold of the cross-validation, which the first lists' training videos are cut into.
        self.fold, options["fold"] = (1, fold) if options.get("folds") else (fold, 1)
        super().__init__(root, manifest, include, columns, target, accept, **options)
        if self.fold > (3 if manifest is None else 1):
            lists = "chooses among UCF101's three official lists, which dataset.manifest replaces"
            raise stoker.ConfigError(f"dataset.fold={fold} {lists}. For cross-validation, set dataset.folds too.")
        if hop and not window:
            raise stoker.ConfigError("dataset.hop needs dataset.window, the length of a window in seconds.")
        self.window, self.hop = window, hop
        self._windows: dict[stoker.Source, Windows] = {}
        self._opener = MediaOpener(self.cache, accept)
        self._lists: Path | None = None

    def read_folders(self, root: Path, known: Sequence[str] | None) -> Catalog:
        videos, self._lists = find_folders(root)
        if self._lists and self.include:
            raise stoker.ConfigError(f"dataset.include: the lists in {self._lists} choose the videos. Edit those.")
        if self._lists:
            return read_official_lists(videos, self._lists, self.fold)
        if self.fold != 1 and not known:
            raise stoker.ConfigError(f"dataset.fold={self.fold} needs dataset.folds, as {root} has no official lists.")
        return super().read_folders(videos, known)

    def open(self, split: str) -> stoker.Source:
        source = VideoFiles(files := self.index(split), self.labels(split), self.label_kind, self._opener)
        source.train_home = self.catalog.splits.get("train", files).home
        return source

    def source(self, split: str) -> stoker.Source:
        videos = super().source(split)
        if self.window and split != "train" and videos not in self._windows:
            self._windows[videos] = Windows(videos, self.window, self.hop or self.window / 2)
        return self._windows.get(videos, videos)

    def default_val_fraction(self) -> float:
        return 0.2 if self.splits() == ["train"] and not self._lists else 0.0

    def sample_of(self, value: Any) -> dict[str, Any]:
        return {"video": as_picture(value, stoker.Video, self._opener.video)}


class Videos(UCF101):
    """Videos to classify, tag or regress, from a folder for each class or from a table. It takes `UCF101`'s arguments.

    Without a val split, a fifth of train is held out.
    """

    name = "videos"
    default_val_fraction = ClassificationData.default_val_fraction
