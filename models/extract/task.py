"""`task=extract`: batches go into parts, and the parts into files that get their names only once all are whole."""

import copy
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash
import yaml

import stoker

from ..backbone import PUBLISHED, Backbone
from . import files
from .extractor import Extractor
from .parts import Parts

log = logging.getLogger(__name__)

_IMAGE_FILE = "data_img.h5"  # which dataset=visdial finds by itself


@dataclass
class Extract:
    """Write a backbone's features: of videos as a root for dataset=sequential, of images for dataset=visdial.

    Args:
        out: The folder to write into. For images it may be a file whose name ends in `.h5`.
        maps: Write the last feature map [C,h,w] in place of one vector.
    """

    out: str | None = None
    maps: bool = False

    def __call__(self, run: stoker.Run) -> dict[str, float]:
        if not self.out:
            raise stoker.ConfigError("task=extract needs task.out=DIR, the folder for the features.")
        out, backbone = Path(self.out).expanduser().absolute(), _backbone(run)
        try:
            self._extract(run, backbone, out)
        except OSError as error:
            raise stoker.StokerError(
                f"Cannot write {out}: {error.strerror or error}. Mend that, and the same command goes on from here."
            ) from error
        return {}

    def _extract(self, run: stoker.Run, backbone: Backbone, out: Path) -> None:
        unlabelled, data = _allow_missing_labels(run), run.data
        # Train comes last: until it is there, nothing can be trained on a root that lacks another split.
        sources = {split: data.source(split) for split in reversed(data.distinct_splits())}
        of_videos = _has_videos(data, next(iter(sources.values())))
        if unlabelled and of_videos:
            log.info("The features will have no labels, so they can only be predicted. %s", unlabelled)
        trainer = run.trainer(logger=False, enable_progress_bar=False, limit_predict_batches=None)
        inputs = backbone.identity()[:2], _read_options(run), run.eval_steps, self.maps, trainer.precision, data.seed
        key = xxhash.xxh3_128_hexdigest(repr((inputs, [each.fingerprint() for each in sources.values()])).encode())

        is_file = not of_videos and out.suffix.lower() in (".h5", ".hdf5")
        work = out.with_name(f".{out.name}.parts") if is_file else out / ".parts"
        size = 1 if of_videos else data.batch_size  # a video's frames are a batch, and their number may vary
        splits = [Parts(split, source, size, work / key) for split, source in sources.items()]
        if of_videos:
            outputs = {out / f"{parts.split}.h5": [parts] for parts in splits}
            for split in {"train", "val", "test"} - sources.keys():  # it would be read as one of these features
                files.is_finished(out / f"{split}.h5", key)
        else:
            outputs = {out if is_file else out / _IMAGE_FILE: splits[::-1]}
        missing = {path: own for path, own in outputs.items() if not files.is_finished(path, key)}

        if missing:
            (work / key).mkdir(parents=True, exist_ok=True)
            extractor = Extractor(backbone, self.maps, data, [parts for own in missing.values() for parts in own])
            trainer.predict(extractor, return_predictions=False)
            data.skips.share()  # which also waits for the other ranks
        counts = {split: len(source) - len(data.skips.by_split.get(split, ())) for split, source in sources.items()}
        run.result["samples"] = {parts.split: counts[parts.split] for own in missing.values() for parts in own}
        if not trainer.is_global_zero:
            return
        joined = {path: work / key / f"{path.stem}.joined" for path in missing}
        for path, own in missing.items():
            files.write(joined[path], key, own, of_videos, data.info, sum(counts[parts.split] for parts in own))
        for path, whole in joined.items():
            whole.replace(path)
        shutil.rmtree(work, ignore_errors=True)
        log.info("%s %s", "Wrote" if missing else "Nothing was left to do for", ", ".join(map(str, outputs)))


def _backbone(run: stoker.Run) -> Backbone:
    """That of the checkpoint, if there is one. It would be a waste to build a head."""
    while (earlier := _config_of(run.config["resume"])) and earlier["task"]["name"] == "extract":
        run.config |= {"resume": earlier["resume"], "ckpt": run.config["ckpt"] or earlier["ckpt"]}
    if run.checkpoint_path("best") is None:
        if not (options := run.config.get("model") or {}).get("backbone"):
            raise stoker.ConfigError(
                "task=extract needs dataset=images or dataset=ucf101, and a backbone such as "
                "model.backbone=resnet18.a1_in1k."
            )
        torch.manual_seed(run.data.seed)  # for model.weights=null
        return Backbone(str(options["backbone"]), options.get("weights", PUBLISHED), frozen=True)
    if not isinstance(backbone := getattr(run.trained_model(), "backbone", None), Backbone):
        raise stoker.ConfigError("task=extract needs a checkpoint of a default model, trained with model.backbone.")
    return backbone


def _read_options(run: stoker.Run) -> list[tuple[str, Any]]:
    """The data set's options that may change pixels, such as `bit_depth`. Where its files lie does not."""
    options = run.config["dataset"] | {"cache": run.config["dataset"].get("cache") == "proxy"}
    return sorted(item for item in options.items() if item[0] not in ("root", "manifest", "transforms"))


def _config_of(run: str | None) -> Any:
    return run and yaml.safe_load(stoker.read_text(Path(run) / "config.yaml"))


def _allow_missing_labels(run: stoker.Run) -> stoker.StokerError | None:
    """If the files give no classes, read them as for a model that knows none, and return the reason."""
    if run.data.has_trained_info:
        return None
    unopened = copy.deepcopy(run.data)
    try:
        _ = run.data.info
    except stoker.StokerError as reason:
        unopened.use_info({"classes": []})
        with suppress(stoker.StokerError):
            if not any(map(unopened.can_score, unopened.distinct_splits())):
                run.data = unopened
                return reason
        raise
    return None


def _has_videos(data: stoker.DataModule, source: stoker.Source) -> bool:
    """By the first sample that can be opened."""
    for index in range(len(source)):
        try:
            return "video" in source[index]
        except stoker.DataError:
            if data.settings.on_error == "raise" or index == len(source) - 1:
                raise
    return False
