"""A detector that learns from boxes: torchvision's FCOS on a timm backbone, scored by pycocotools."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOS, FCOSHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FeaturePyramidNetwork, batched_nms

import stoker

from .backbone import PUBLISHED
from .checks import originals, require_labels
from .detection.coco_metrics import coco_scores
from .detection.metrics import Detections, Objects, judge, missed
from .detection.results import write_coco
from .options import Config, Share
from .precision import ChannelsLast, refuse_rounded
from .transfer import Transfer

_MAX_DETECTIONS = 100  # COCO scores no more of an image
_CANDIDATES = 1000
_CONFIDENT = 0.4  # the least score that the report counts as a detection


class Fcos(ChannelsLast, Transfer):
    """Finds objects with FCOS (Tian, Shen, Chen and He), which predicts a box and its class at each place of a pyramid.

    Args:
        info: The data's facts, with its `classes`.
        backbone: The name of a timm model.
        weights: `pretrained` for the backbone's published ones, or their file, or None.
        freeze: Train only the pyramid and the head.
        freeze_stem: Leave the backbone's layers before the pyramid's finest level as they are, which saves time.
        backbone_lr_factor: The backbone's learning rate, as a multiple of the optimiser's.
        width: The channels of the pyramid and the head, a multiple of 32.
        depth: The number of convolutions in the head.
        min_score: Detections below it are dropped.
        nms_iou: A box is dropped if it overlaps a better one of its class by more than this.
        optimizer: Its `_target_` and arguments.
        scheduler: Its `_target_` and arguments.
    """

    targets = ("boxes",)
    monitor = "val/map"
    monitor_mode = "max"

    def __init__(
        self,
        info: stoker.Info,
        backbone: str = "resnet18.a1_in1k",
        weights: str | None = PUBLISHED,
        freeze: bool = False,
        freeze_stem: bool = True,
        backbone_lr_factor: NonNegativeFloat = 0.3,
        width: Annotated[int, Field(gt=0, multiple_of=32)] = 64,
        depth: PositiveInt = 2,
        min_score: Share = 0.05,
        nms_iou: Share = 0.6,
        optimizer: Config = None,
        scheduler: Config = None,
    ) -> None:
        super().__init__(info, optimizer, scheduler)
        self.min_score, self.nms_iou = min_score, nms_iou
        if not (chosen := self.use_backbone(backbone, weights, freeze, backbone_lr_factor, keep_features=False)):
            raise stoker.ConfigError("model.backbone: this model needs one, such as resnet18.a1_in1k.")
        stages, classes = chosen.stages(), len(info.classes)
        self._stride = max(stages)
        if freeze_stem:
            _freeze_before(chosen.network, min(stages))
        pyramid = FeaturePyramidNetwork([channels for _, channels in stages.values()], width)
        pyramid.out_channels = width
        anchors = AnchorGenerator([(stride,) for stride in stages], [(1.0,)] * len(stages))
        self.network = FCOS(pyramid, classes, anchor_generator=anchors, head=FCOSHead(width, 1, classes, depth))
        # The distances go through a ReLU. With torchvision's bias of 0, half of them would start with no gradient.
        nn.init.constant_(self.network.head.regression_head.bbox_reg.bias, 2)

    def _outputs(self, image: torch.Tensor) -> tuple[dict[str, torch.Tensor], torch.Tensor, list[int]]:
        """The head's outputs, the anchors, and their number at each level.

        FCOS's own `forward` would resize and normalise again, and in mixed precision round the boxes to 16 bits.
        """
        assert self.backbone
        image = nn.functional.pad(image, (0, -image.shape[-1] % self._stride, 0, -image.shape[-2] % self._stride))
        maps = dict(enumerate(self.backbone.maps(image.contiguous(memory_format=torch.channels_last))))
        levels = [level.float() for level in self.network.backbone(maps).values()]
        outputs = {name: values.float() for name, values in self.network.head(levels).items()}
        anchors = self.network.anchor_generator(ImageList(image, [image.shape[-2:]]), levels)[0]
        return outputs, anchors, [level.shape[-2] * level.shape[-1] for level in levels]

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        """[B, places, 4 + classes]: a box in the pixels of `image` and each class's score, before any is dropped."""
        outputs, anchors, _ = self._outputs(image)
        scores = (outputs["cls_logits"].sigmoid() * outputs["bbox_ctrness"].sigmoid()).sqrt()
        return torch.cat([self.network.box_coder.decode(outputs["bbox_regression"], anchors), scores], -1)

    def loss(self, batch: dict[str, Any]) -> torch.Tensor:
        refuse_rounded(batch["image"], self, "boxes")
        real = [(labels >= 0) & ~crowd for labels, crowd in zip(batch["labels"], batch["crowd"], strict=True)]
        targets = [{key: batch[key][row][own] for key in ("boxes", "labels")} for row, own in enumerate(real)]
        outputs, anchors, counts = self._outputs(batch["image"])
        losses = self.network.compute_loss(targets, outputs, [anchors] * len(targets), counts)
        return torch.stack(list(losses.values())).sum()

    def _detections(self, batch: dict[str, Any]) -> list[Detections]:
        """In the original pictures, best first."""
        refuse_rounded(batch["image"], self, "boxes")
        found = []
        for places, (original, frame) in zip(self(batch["image"]).cpu(), originals(batch), strict=True):
            scores, order = places[:, 4:].flatten().topk(min(_CANDIDATES, places[:, 4:].numel()))
            rows, classes = order // len(self.info.classes), order % len(self.info.classes)
            size = torch.tensor(original["size"][::-1])
            corners = ((places[rows, :4].view(-1, 2, 2) - frame[:2]) / (frame[2:] - frame[:2])).clip(0, 1) * size
            boxes = corners.sort(1).values.flatten(1)
            kept = batched_nms(boxes, scores, classes, self.nms_iou)
            kept = kept[((scores >= self.min_score) & (boxes[:, 2:] > boxes[:, :2]).all(1))[kept]][:_MAX_DETECTIONS]
            found.append(Detections(boxes, scores, classes).take(kept))
        return found

    def predict(self, batch: dict[str, Any]) -> stoker.Rows:
        return dict(zip(Detections._fields, zip(*self._detections(batch), strict=True), strict=True))

    def evaluate(self, batch: dict[str, Any]) -> stoker.Rows:
        return {**self.predict(batch), "objects": _objects(batch)}

    def score(self, rows: stoker.Rows) -> dict[str, float]:
        found = map(Detections, rows["boxes"], rows["scores"], rows["classes"])
        return coco_scores(list(found), [Objects(*own) for own in rows["objects"]], len(self.info.classes))

    def answer(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        names = [self.info.classes[number] for number in row["classes"].tolist()]
        return {"boxes": row["boxes"], "scores": row["scores"], "classes": names, "numbers": row["classes"]}

    def write_predictions(self, rows: stoker.Rows, source: stoker.Source, folder: Path) -> Path:
        return write_coco(rows, source, self.info, _MAX_DETECTIONS, folder)

    def review(self, batch: dict[str, Any]) -> stoker.Rows:
        """Confident detections are matched with the objects in the original picture, at an overlap of 0.5."""
        each = zip(self._detections(batch), _objects(batch), batch["original"], strict=True)
        rows = [self._mistakes(found, truth, original["size"]) for found, truth, original in each]
        return {key: [row[key] for row in rows] for key in rows[0]}

    def _mistakes(self, found: Detections, truth: Objects, size: stoker.Size) -> dict[str, Any]:
        found = found.take(found.scores >= _CONFIDENT)
        outcomes, lost, names = judge(found, truth), missed(found, truth), self.info.classes
        matches = {"missed": truth.classes[lost].tolist(), "false": found.classes[outcomes < 0].tolist()}
        faults = [f"{how} {names[number]}" for how, numbers in matches.items() for number in numbers]
        each = zip(found.classes, found.scores, outcomes.tolist(), strict=True)
        tags = ["false " * (outcome < 0) + f"{names[number]} {score:.2f}" for number, score, outcome in each]
        return {
            "badness": len(faults),
            "caption": ", ".join(fault + f" ({count})" * (count > 1) for fault, count in Counter(faults).items()),
            "found": {"boxes": stoker.Boxes(found.boxes, size), "boxes_names": tags},
            "matches": matches | {"right": found.classes[outcomes > 0].tolist()},
        }


def _freeze_before(network: Any, stride: int) -> None:
    finer = tuple(f"{stage['module']}." for stage in network.feature_info if stage["reduction"] < stride)
    count = max((n for n, (name, _) in enumerate(network.named_parameters(), 1) if name.startswith(finer)), default=0)
    for parameter in list(network.parameters())[:count]:
        parameter.requires_grad_(False)


def _objects(batch: dict[str, Any]) -> list[Objects]:
    """As they were read. A crowd counts as difficult too."""
    require_labels("boxes" in batch)
    parts = (
        (own["boxes"], own["labels"], own["difficult"] | own["crowd"], own["crowd"]) for own, _ in originals(batch)
    )
    return [Objects(*map(torch.tensor, own)) for own in parts]
