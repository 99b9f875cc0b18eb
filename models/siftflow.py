"""Scene labellers: a class for every pixel."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import PIL.Image
import torch
import torchvision.models
from pydantic import NonNegativeFloat, PositiveInt
from torch import nn

import stoker

from . import pretrained
from .backbone import PUBLISHED
from .checks import originals, require_labels
from .options import ClassBalance, Config, class_weights
from .precision import ChannelsLast
from .transfer import Transfer

VOID = 255

_CELL = 8  # pixels

_HEADS = ("classifier.", "aux_classifier.", "fc.")  # of torchvision's segmentation models and classifiers


def count_pixels(prediction: torch.Tensor, label: torch.Tensor, classes: int) -> torch.Tensor:
    """[3, classes]: of the pixels that are not void, those of each class that are right, labelled and predicted."""
    pairs = (label.clamp(max=classes) * classes + prediction).flatten()
    confusion = pairs.bincount(minlength=(classes + 1) * classes).view(-1, classes)[:classes]
    return torch.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)])


def segmentation_scores(counts: torch.Tensor) -> dict[str, torch.Tensor]:
    """The metrics, from `count_pixels` summed over a split. Classes that no pixel is labelled with are left out."""
    right, labelled, predicted = counts[:, counts[1] > 0].double()
    iou, pixels, present = right / (labelled + predicted - right), labelled.sum(), len(right)
    return {
        "pixel_accuracy": right.sum() / pixels,
        "mean_class_accuracy": (right / labelled).sum() / present,
        "miou": iou.sum() / present,
        "fwiou": (iou * labelled).sum() / pixels,
    }


class Segmenter(ChannelsLast, stoker.Model):
    """A model that gives each pixel a class. `forward` gives logits [B, classes, H, W]."""

    targets = ("masks",)
    monitor = "val/miou"
    monitor_mode = "max"

    def __init__(self, info: stoker.Info, class_balance: ClassBalance, optimizer: Config, scheduler: Config) -> None:
        super().__init__(info, optimizer, scheduler)
        self.class_weights = nn.Buffer(class_weights(info.class_frequencies, class_balance), persistent=False)

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        label = batch["label"]
        losses = nn.functional.cross_entropy(self(batch["image"]).float(), label, ignore_index=VOID, reduction="none")
        labelled = label != VOID
        return _weighted_mean(losses, self.class_weights[label * labelled] * labelled)

    def evaluate(self, batch: dict[str, Any]) -> stoker.Rows:
        require_labels("label" in batch)
        labels = [own["label"] for own in batch["original"]] if "original" in batch else batch["label"]
        losses, counts = [], []
        for logits, label in zip(self._original_logits(batch), labels, strict=True):
            label = torch.as_tensor(label, device=logits.device)[: logits.shape[1], : logits.shape[2]].long()
            each = nn.functional.cross_entropy(logits[None], label[None], ignore_index=VOID, reduction="none")
            losses.append(each.sum())
            counts.append(count_pixels(logits.max(0).indices, label, len(logits)))
        return {"loss": torch.stack(losses), "counts": torch.stack(counts)}

    def score(self, rows: stoker.Rows) -> dict[str, torch.Tensor]:
        counts = rows["counts"].sum(0)
        if not counts.any():
            raise stoker.ConfigError(
                "Every pixel that was evaluated is void, so there is no score. Check the masks with task=preview. "
                "To train without validation, set trainer.limit_val_batches=0."
            )
        return {"loss": rows["loss"].double().sum() / counts[1].sum(), **segmentation_scores(counts)}

    def predict(self, batch: dict[str, Any]) -> stoker.Rows:
        # Encoded at once, since the whole split is held until the end.
        return {"png": [_palette_png(logits.max(0).indices) for logits in self._original_logits(batch)]}

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"labels": torch.from_numpy(np.array(PIL.Image.open(io.BytesIO(row["png"]))))}

    def review(self, batch: dict[str, Any]) -> stoker.Rows:
        truth, found = batch["label"], [logits.max(0).indices for logits in self._unpadded_logits(batch)]
        prediction = torch.full_like(truth, VOID)
        for padded, own in zip(prediction, found, strict=True):
            padded[: own.shape[0], : own.shape[1]] = own
        wrong = ((prediction != truth) & (truth != VOID)).sum((1, 2)) / (truth != VOID).sum((1, 2)).clamp(min=1)
        return {
            "truth": truth,
            "prediction": prediction,
            "badness": wrong,
            "caption": [f"{share:.0%} of the labelled pixels are wrong" for share in wrong.tolist()],
            "found": [{"prediction": stoker.Mask(own.byte().cpu(), VOID)} for own in found],
        }

    def write_predictions(self, rows: stoker.Rows, source: stoker.Source, folder: Path) -> Path:
        folder = folder / "predictions"
        for index, png in zip(rows["index"].tolist(), rows["png"], strict=True):
            path = folder / f"{source.name(index)}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png)
        legend = "".join(f"{value} {name}\n" for value, name in enumerate(self.info.classes))
        (folder / "classes.txt").write_text(legend, encoding="utf-8")
        return folder

    def _original_logits(self, batch: dict[str, Any]) -> Iterator[torch.Tensor]:
        """`_unpadded_logits`, at the size of the picture as it was read if the steps have `keep_original`."""
        kept = originals(batch) if "original" in batch else None
        for row, logits in enumerate(self._unpadded_logits(batch)):
            if kept:
                x1, y1, x2, y2 = kept[row][1].round().int().tolist()
                if not (0 <= x1 < x2 <= logits.shape[2] and 0 <= y1 < y2 <= logits.shape[1]):
                    raise stoker.ConfigError("dataset.transforms.eval: after keep_original, only resize or pad masks.")
                logits = _resized(logits[None, :, y1:y2, x1:x2], kept[row][0]["size"])[0]
            yield logits

    def _unpadded_logits(self, batch: dict[str, Any]) -> Iterator[torch.Tensor]:
        """Each image's logits [classes, h, w]. The network sees no padding, so no result depends on the batch."""
        images = batch["image"]
        sizes = list(map(tuple, batch["size"].tolist())) if "size" in batch else [images.shape[-2:]] * len(images)
        by_row: dict[int, torch.Tensor] = {}
        for height, width in dict.fromkeys(sizes):
            rows = [row for row, size in enumerate(sizes) if size == (height, width)]
            by_row.update(zip(rows, self(images[rows, :, :height, :width]), strict=True))
        return (by_row[row].float() for row in range(len(images)))


def _weighted_mean(losses: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """0, not NaN, when every pixel is void."""
    return (losses * weights).sum() / weights.sum().clamp(min=1e-12)


# PASCAL VOC's colours: a label's bits are dealt out to red, green and blue, from the highest bit down.
_PALETTE = [
    sum((label >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
    for label in range(256)
    for channel in range(3)
]


def _palette_png(labels: torch.Tensor) -> bytes:
    image, content = PIL.Image.fromarray(labels.byte().cpu().numpy()), io.BytesIO()
    image.putpalette(_PALETTE)
    image.save(content, "PNG")
    return content.getvalue()


class Small(Segmenter, Transfer):
    """Segments images with two layers on a pretrained `backbone`, or else with four convolutions.

    Args:
        info: The data's facts, with its `classes`.
        width: The channels of the small network's first layer.
        class_balance: P weighs each class by its frequency to the power -P; `complement`, by 1 minus its frequency.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
        backbone: The name of a timm model.
        weights: `pretrained` for the backbone's published ones, or their file, or None.
        freeze: Train only the head.
        backbone_lr_factor: The backbone's learning rate, as a multiple of the optimiser's.
        keep_features: Keep a frozen backbone's features in the cache.
        head_width: The channels between the two layers on the backbone.
    """

    def __init__(
        self,
        info: stoker.Info,
        width: PositiveInt = 16,
        class_balance: ClassBalance = 0,
        optimizer: Config = None,
        scheduler: Config = None,
        backbone: str | None = None,
        weights: str | None = PUBLISHED,
        freeze: bool = False,
        backbone_lr_factor: NonNegativeFloat = 0.003,
        keep_features: bool = False,
        head_width: PositiveInt = 256,
    ) -> None:
        super().__init__(info, class_balance, optimizer, scheduler)
        self.network: nn.Module
        if chosen := self.use_backbone(backbone, weights, freeze, backbone_lr_factor, keep_features):
            self.network = _Head([channels for _, channels in chosen.stages().values()], head_width, len(info.classes))
            return
        self.network = nn.Sequential(
            nn.AvgPool2d(4, ceil_mode=True),
            *_block(3, width, 1),
            nn.AvgPool2d(2, ceil_mode=True),
            *_block(width, 2 * width, 1),
            *_block(2 * width, 2 * width, 2),
            nn.Conv2d(2 * width, len(info.classes), 1),
        )

    def _cell_logits(self, image: torch.Tensor) -> tuple[torch.Tensor, list[int]]:
        """[B, classes, h, w], and the height and width in pixels that they cover, which may pass the image's edge."""
        size = list(image.shape[-2:])
        cells = [math.ceil(side / _CELL) for side in size]
        if not self.backbone:
            return self.network(image.to(self.dtype)), [count * _CELL for count in cells]
        return _resized(self.network(self.features(self.backbone.maps, image)), cells), size

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return _resized(*self._cell_logits(image))[..., : image.shape[-2], : image.shape[-1]]

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        """Each pixel's cross-entropy with the logits of its cell. Enlarging them would cost more than the network."""
        logits, covered = self._cell_logits(batch["image"])
        logits, label = logits.float(), batch["label"]
        count, classes, height, width = logits.shape
        rows = torch.arange(label.shape[-2], device=label.device) * height // covered[0]
        columns = torch.arange(label.shape[-1], device=label.device) * width // covered[1]
        cells = torch.arange(count * height * width, device=label.device).view(count, height, width)
        bins = label.clamp(max=classes).add_(cells[:, rows[:, None], columns], alpha=classes + 1)
        pixels = bins.flatten().bincount(minlength=cells.numel() * (classes + 1)).view(*cells.shape, -1)
        return _weighted_mean(-logits.log_softmax(1).movedim(1, -1), pixels[..., :classes] * self.class_weights)


def _block(inputs: int, outputs: int, dilation: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation), nn.GroupNorm(1, outputs), nn.ReLU()]


class _Head(nn.Module):
    """Two layers on a backbone's maps, which go from fine to coarse and are summed at the size of the first."""

    def __init__(self, channels: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        self.output = nn.Sequential(nn.GELU(), nn.Conv2d(width, classes, 1))

    def forward(self, maps: Sequence[torch.Tensor]) -> torch.Tensor:
        finest, *coarser = (layer(features) for layer, features in zip(self.inputs, maps, strict=True))
        logits: torch.Tensor = self.output(sum((_resized(part, finest.shape[-2:]) for part in coarser), finest))
        return logits


def _resized(maps: torch.Tensor, size: Sequence[int]) -> torch.Tensor:
    return nn.functional.interpolate(maps, list(size), mode="bilinear")


class Pretrained(Segmenter):
    """Segments images with one of torchvision's segmentation models.

    Args:
        info: The data's facts, with its `classes`.
        head: The kind of model.
        backbone: The network under it.
        weights: `imagenet` or `coco` (from torchvision), a state dict's file, or None.
        class_balance: P weighs each class by its frequency to the power -P; `complement`, by 1 minus its frequency.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
    """

    def __init__(
        self,
        info: stoker.Info,
        head: Literal["fcn", "deeplabv3", "lraspp"] = "fcn",
        backbone: Literal["resnet50", "resnet101", "mobilenet_v3_large"] = "resnet50",
        weights: str | None = None,
        class_balance: ClassBalance = 0,
        optimizer: Config = None,
        scheduler: Config = None,
    ) -> None:
        super().__init__(info, class_balance, optimizer, scheduler)
        name, offered = f"{head}_{backbone}", torchvision.models.list_models(torchvision.models.segmentation)
        if name not in offered:
            suitable = " or ".join(other.partition("_")[2] for other in offered if other.startswith(head))
            raise stoker.ConfigError(f"model.head={head} needs model.backbone={suitable}.")
        self.network = torchvision.models.get_model(name, weights_backbone=None, num_classes=len(info.classes))
        if weights:
            state = pretrained.read(weights, {"imagenet": backbone, "coco": name})
            state = {_in_segmenter(key): value for key, value in state.items()}
            pretrained.load(self.network, state, _HEADS, chosen_by=f"model.backbone={backbone}")

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.network(image.to(self.dtype))["out"]
        return logits


def _in_segmenter(name: str) -> str:
    """A tensor's name in a segmentation model, of which a classifier's layers are the backbone."""
    return name if name.startswith(("backbone.", *_HEADS)) else f"backbone.{name.removeprefix('features.')}"
