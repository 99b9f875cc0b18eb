"""Which files under `dataset.root` hold what."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import stoker

from ..paths import contents, required

Name = str | Path

SPLITS = ("train", "val", "test")
ROLES = (*SPLITS, "dense", "params", "dialogs")
PARAMS, DIALOGS, FEATURES = "visdial_params.json", "visdial_data.h5", "data_img.h5"
DENSE = "visdial_1.0_val_dense_annotations.json"
_VERSIONS = ("1.0", "0.9")


class Layout:
    """Either `raw` has a JSON file for some splits, or `preprocessed` has the dialogs' and the parameters' file."""

    def __init__(self, root: Path, named: Mapping[str, Name]) -> None:
        if not root.is_dir():
            raise stoker.ConfigError(
                f"dataset.root: {root} is a file. Give its folder, and the file as dataset.files.train "
                "(raw JSON) or dataset.files.dialogs (HDF5)."
            )
        self._finder = stoker.FileFinder(root)
        self._named = {role: required(f"dataset.files.{role}", name, root, "file") for role, name in named.items()}
        self.dense = self._file("dense", DENSE)
        self.raw: dict[str, Path] = {}
        self.preprocessed: tuple[Path, Path] | None = None
        names_raw, names_preprocessed = named.keys() & SPLITS, named.keys() & {"params", "dialogs"}
        if names_raw and names_preprocessed:
            raise stoker.ConfigError(
                f"dataset.files.{min(names_raw)} names raw JSON, and dataset.files.{min(names_preprocessed)} a "
                "preprocessed file. Give one kind only."
            )
        dialogs, params = self._file("dialogs", DIALOGS), self._file("params", PARAMS)
        if dialogs and params and not names_raw:
            self.preprocessed = dialogs, params
        elif not names_preprocessed:
            self.raw = self._raw_files()
        if not self.raw and not self.preprocessed:
            raise stoker.ConfigError(_nothing_found(root, dialogs, params))

    def features(self, names: Name | Sequence[Name] | None) -> list[Path]:
        if names == "auto":
            return [path] if (path := self._finder.find(FEATURES)) else []
        listed = [names] if isinstance(names, str | Path) else names or []
        return [required("dataset.features", name, self._finder.root, "file") for name in listed]

    def _raw_files(self) -> dict[str, Path]:
        """Those named, and the others of one version. Versions never mix: v1.0 train contains v0.9 val."""
        named = {split: self._named[split] for split in SPLITS if split in self._named}
        in_use = [v for v in _VERSIONS if any(f"_{v}_" in path.name for path in named.values())]
        for version in in_use or _VERSIONS:
            found = {split: self._finder.find(f"visdial_{version}_{split}.json") for split in SPLITS}
            if any(found.values()):
                return {split: path for split, path in (found | named).items() if path}
        return named

    def _file(self, role: str, default: str) -> Path | None:
        return self._named.get(role) or self._finder.find(default)


def _nothing_found(root: Path, dialogs: Path | None, params: Path | None) -> str:
    if dialogs:
        return f"{dialogs} needs its {PARAMS}, which is not in {root}. Name it with dataset.files.params."
    if params:
        return f"{params} needs its {DIALOGS}, which is not in {root}. Name it with dataset.files.dialogs."
    return (
        f"dataset.root: {root} has neither {PARAMS} with {DIALOGS}, nor raw files such as visdial_1.0_train.json. "
        f"{contents(root)} Unzip any downloads, or name other files with dataset.files.train and dataset.files.val."
    )
