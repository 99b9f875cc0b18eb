"""The VisDial datamodule."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, Unpack

from pydantic import PositiveInt

import stoker

from .. import hdf5
from .demo import write_demo
from .dense import read_dense
from .features import candidates, find_features, row_shape
from .layout import ROLES, Layout, Name
from .preprocessed import Preprocessed
from .raw import RawFile
from .source import Dialogs, Part
from .words import frequent_words

log = logging.getLogger(__name__)


class VisDial(stoker.DataModule):
    """Ten rounds of question and answer about an image, each with 100 candidate answers.

    A sample has left-aligned `caption` [n], `question` and `answer` [10,n] and `options` [10,100,n], with
    `num_rounds` and `image_id`. Where the files allow, it has `answer_ind` [10], `img_feat`, and `dense_round`
    with `relevance` [100]. `info` has `vocabulary` (by token), `start_token`, `end_token` and `feature_shape`.
    """

    name = "visdial"
    reads_archives = True

    def __init__(
        self,
        root: str | Path | None = None,
        files: Mapping[str, Name | None] | None = None,
        features: Name | list[Name] | None = "auto",
        normalize_features: bool = True,
        decoder: Literal["disc", "gen"] = "disc",
        history: Literal["concat", "previous", "none"] = "concat",
        max_history: PositiveInt = 300,
        train_on_val: bool = False,
        min_word_count: PositiveInt = 5,
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, **options)
        self.files = {role: name for role, name in (files or {}).items() if name is not None}
        if unknown := self.files.keys() - ROLES:
            raise stoker.ConfigError(f"dataset.files has {', '.join(ROLES)}; got {', '.join(sorted(unknown))}.")
        if root is None and self.files:
            raise stoker.ConfigError(f"dataset.files.{min(self.files)} needs dataset.root, or the demo data is used.")
        self.features = features
        self.normalize_features = normalize_features
        self.decoder = decoder
        self.history = history
        self.max_history = max_history
        self.train_on_val = train_on_val
        self.min_word_count = min_word_count

    def step_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("normalize_features", "decoder", "history", "max_history")}

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.root, self.files)

    @cached_property
    def _preprocessed(self) -> Preprocessed | None:
        return Preprocessed(*self._layout.preprocessed) if self._layout.preprocessed else None

    @cached_property
    def _feature_files(self) -> list[hdf5.File]:
        return [hdf5.File(path) for path in self._layout.features(self.features)]

    def _raw(self, split: str) -> RawFile:
        return RawFile(self._layout.raw[split], self.cache)

    def splits(self) -> Sequence[str]:
        return self._preprocessed.splits if self._preprocessed else list(self._layout.raw)

    def has_labels(self, split: str) -> bool:
        if self._preprocessed:
            return self._preprocessed.labelled(split)
        return split != "test" or self._raw(split).labelled

    def _on_disk(self, split: str) -> list[str]:
        if split != "train" or not self.train_on_val:
            return [split]
        if "val" not in self.splits():
            raise stoker.ConfigError(f"dataset.train_on_val: {self.root} has no val split to add to train.")
        return ["train", "val"]

    def describe(self) -> dict[str, Any]:
        first = self.splits()[0]
        if self._preprocessed:
            words = self._preprocessed.words
        else:
            if first != "train":
                log.info("There is no train split, so the vocabulary comes from %s.", first)
            counts = sum((self._raw(split).word_counts() for split in self._on_disk(first)), Counter[str]())
            words = frequent_words(counts, self.min_word_count)
        if not self._feature_files:
            log.info("There are no image features, so batches have no img_feat. dataset.features= names their file.")
        return {
            "vocabulary": ["<PAD>", *words, "<START>", "<END>"],
            "start_token": len(words) + 1,
            "end_token": len(words) + 2,
            "feature_shape": self._feature_shape(),
        }

    def _feature_shape(self) -> list[int] | None:
        if not self._feature_files:
            return None
        files = self._feature_files
        covered = [split for split in self.splits() if any(f"images_{split}" in file for file in files)]
        return row_shape(candidates(files, (covered or self.splits())[0])[0][1])

    def open(self, split: str) -> stoker.Source:
        if split == "val" and self.train_on_val:
            log.warning("dataset.train_on_val trains on val, so its scores say nothing of unseen dialogs.")
        parts = [self._with_features(self._part(name), name) for name in self._on_disk(split)]
        if split != "train" and self.has_labels(split):
            parts = [self._with_dense(parts[0], split)]
        return Dialogs(parts, self.cache)

    def _part(self, split: str) -> Part:
        if files := self._preprocessed:
            fields = files.fields(split, self.info.vocabulary[1:-2])
            return Part(files.file.path, fields, files.image_ids(split, fields), {})
        raw = self._raw(split)
        if split != "test" and not raw.labelled:
            raise stoker.DataError(raw.path, f"has no field 'gt_index' in any round, so it can be test but not {split}")
        return Part(raw.path, raw.fields(self.info.vocabulary[:-2]), raw.image_ids(), raw.faults())

    def _with_features(self, part: Part, split: str) -> Part:
        if (shape := self.info.feature_shape) is None:
            return part
        if not self._feature_files:
            raise stoker.ConfigError("The model was trained with image features. Name their file: dataset.features=.")
        positions = partial(self._preprocessed.positions, split, part.fields) if self._preprocessed else None
        features = find_features(self._feature_files, split, part.image_ids, positions)
        if features.shape != shape:
            raise features.field.error(f"gives each image the shape {features.shape}, but training's have {shape}")
        return replace(part, features=features)

    def _with_dense(self, part: Part, split: str) -> Part:
        if (path := self._layout.dense) is None:
            return part
        dense = read_dense(path, part.image_ids)
        if dense is None and split == "val" and "dense" in self.files:
            raise stoker.DataError(path, f"field image_id matches no dialog of {part.path}")
        return replace(part, dense=dense)

    def write_demo(self, folder: Path) -> None:
        write_demo(folder)
