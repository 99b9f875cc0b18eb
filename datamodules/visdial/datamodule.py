"""The VisDial datamodule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Unpack

from pydantic import PositiveInt

import stoker

from ..readers import hdf5
from ..readers.errors import first_few
from ..readers.files import SPLITS, FileIndex
from .demo import write_demo
from .dense import DENSE, read_dense
from .features import candidates, find_features, row_shape
from .preprocessed import DIALOGS, FEATURES, PARAMS, PreprocessedFiles
from .raw import RawFiles
from .source import DialogFile, Dialogs

_ROLES = (*SPLITS, "dense", "params", "dialogs")
_VERSIONS = ("1.0", "0.9")


class VisDial(stoker.DataModule):
    """Visual Dialog: ten rounds of question and answer about an image, each with 100 candidate answers.

    A sample has left-aligned `caption` [n], `question` and `answer` [10,n] and `options` [10,100,n], with
    `num_rounds` and `image_id`. Where the files allow, it has `answer_ind` [10], `img_feat`, and `dense_round`
    with `relevance` [100]. `info` has `vocabulary` (by token), `start_token`, `end_token` and `feature_shape`.

    Args:
        root: The folder of the raw JSON, or of the original's preprocessed files. Without it, demo data is used.
        files: Other names for the files: `train`, `val`, `test`, `dense`, `params` and `dialogs`.
        features: The file or files of image features, or None for text alone. `auto` is `data_img.h5`.
        normalize_features: Whether the default steps scale features to unit length.
        decoder: Which kind of model the default steps prepare the options for.
        history: Whether a round sees all earlier ones, the previous one, or none.
        max_history: How many of the history's newest tokens are kept.
        train_on_val: Trains on train plus val. Training then has no val split, unless `val_fraction` holds one out.
        min_word_count: In raw JSON, rarer words become `UNK`.
        accept: The names of probable mistakes to read on past. Each error gives its own.
    """

    name = "visdial"
    reads_archives = True
    write_demo = staticmethod(write_demo)

    def __init__(
        self,
        root: str | Path | None = None,
        files: Mapping[str, str | Path | None] | None = None,
        features: str | Path | list[str | Path] | None = "auto",
        normalize_features: bool = True,
        decoder: Literal["disc", "gen"] = "disc",
        history: Literal["concat", "previous", "none"] = "concat",
        max_history: PositiveInt = 300,
        train_on_val: bool = False,
        min_word_count: PositiveInt = 5,
        accept: Sequence[str] = (),
        **options: Unpack[stoker.DataOptions],
    ) -> None:
        super().__init__(root, **options)
        self.files = {role: name for role, name in (files or {}).items() if name is not None}
        if unknown := self.files.keys() - _ROLES:
            raise stoker.ConfigError(f"dataset.files has {', '.join(_ROLES)}; got {', '.join(sorted(unknown))}.")
        if root is None and self.files:
            raise stoker.ConfigError(f"dataset.files.{min(self.files)} needs dataset.root, or the demo data is used.")
        self.features, self.normalize_features, self.accept = features, normalize_features, tuple(accept)
        self.decoder, self.history, self.max_history = decoder, history, max_history
        self.train_on_val, self.min_word_count = train_on_val, min_word_count

    def step_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("normalize_features", "decoder", "history", "max_history")}

    @cached_property
    def _index(self) -> FileIndex:
        if not self.root.is_dir():
            raise stoker.ConfigError(f"dataset.root: {self.root} is a file. Give its folder, and set dataset.files.")
        return FileIndex(self.root)

    @cached_property
    def _named(self) -> dict[str, Path]:
        return {role: self._index.option(f"dataset.files.{role}", name) for role, name in self.files.items()}

    @cached_property
    def _dialogs(self) -> PreprocessedFiles | RawFiles:
        """The files that `dataset.files` names, and the others under their official names."""
        index, named = self._index, self._named
        raw = {split: named[split] for split in SPLITS if split in named}
        if (preprocessed := named.keys() & {"params", "dialogs"}) and raw:
            raise stoker.ConfigError(
                f"dataset.files.{min(raw)} is raw JSON, unlike {min(preprocessed)}. Give one kind."
            )
        dialogs, params = named.get("dialogs") or index.first(DIALOGS), named.get("params") or index.first(PARAMS)
        if dialogs and params and not raw:
            return PreprocessedFiles(hdf5.File(dialogs, self.accept), params)
        # Versions never mix: v1.0 train contains v0.9 val.
        versions = [own for own in _VERSIONS if any(f"_{own}_" in path.name for path in raw.values())]
        for own in versions or _VERSIONS:
            if found := {split: file for split in SPLITS if (file := index.first(f"visdial_{own}_{split}.json"))}:
                raw = found | raw
                break
        if not raw or preprocessed:
            raise stoker.ConfigError(
                f"dataset.root: {index.root} has neither {PARAMS} with {DIALOGS}, nor raw files such as "
                f"visdial_1.0_train.json. {index.contents()} Unzip any downloads, or name other files in dataset.files."
            )
        return RawFiles({split: raw[split] for split in SPLITS if split in raw}, self.cache)

    @cached_property
    def _feature_files(self) -> list[hdf5.File]:
        names = [self.features] if isinstance(self.features, str | Path) else self.features or []
        if names == ["auto"]:
            names = [FEATURES] if self._index.find(FEATURES) else []
            dialogs = self._named.get("dialogs", Path(DIALOGS)).name.lower()
            others = [name for name in map(str.lower, self._index.names()) if name.endswith((".h5", ".hdf5"))]
            if not names and (others := [name for name in others if name != dialogs]):
                remedy = "Name the image features with dataset.features=FILE, or set dataset.features=null"
                raise stoker.ConfigError(f"{self.root} has {first_few(others)}, but no {FEATURES}. {remedy}.")
        return [hdf5.File(self._index.option("dataset.features", name), self.accept) for name in names]

    def splits(self) -> Sequence[str]:
        is_in_train = self.train_on_val and not self.has_trained_info
        return [split for split in self._dialogs.splits if split != "val" or not is_in_train]

    def has_labels(self, split: str) -> bool:
        return self._dialogs.has_labels(split)

    def _on_disk(self, split: str) -> list[str]:
        if self.train_on_val and split == "train" and "val" not in self._dialogs.splits:
            raise stoker.ConfigError(f"dataset.train_on_val: {self.root} has no val split to add to train.")
        return ["train", "val"] if self.train_on_val and split == "train" else [split]

    def describe(self) -> dict[str, Any]:
        splits, files, shape = self._dialogs.splits, self._feature_files, None
        words = self._dialogs.words(self._on_disk(splits[0]), self.min_word_count)
        if files:
            covered = [split for split in splits if any(f"images_{split}" in file for file in files)]
            shape = row_shape(candidates(files, (covered or splits)[0])[0][1])
        tokens = {"start_token": len(words) + 1, "end_token": len(words) + 2}
        return {"vocabulary": ["<PAD>", *words, "<START>", "<END>"], **tokens, "feature_shape": shape}

    def open(self, split: str) -> stoker.Source:
        parts = [self._part(name) for name in self._on_disk(split)]
        path = self._named.get("dense") or self._index.first(DENSE)
        if path and split != "train" and self.has_labels(split):
            parts = [replace(parts[0], dense=read_dense(path, parts[0].image_ids))]
            if parts[0].dense is None and split == "val" and "dense" in self.files:
                raise stoker.DataError(path, f"field image_id matches no dialog of {parts[0].path}")
        return Dialogs(parts, self.cache)

    def _part(self, split: str) -> DialogFile:
        part = self._dialogs.open(split, self.info.vocabulary[1:-2])
        if (shape := self.info.feature_shape) is None:
            return part
        if not self._feature_files:
            raise stoker.ConfigError("The model was trained with image features. Name their file: dataset.features=.")
        features = find_features(self._feature_files, split, part.image_ids, part.fields)
        if features.shape != shape:
            raise features.field.error(f"gives each image the shape {features.shape}, but training's have {shape}")
        return replace(part, features=features)
