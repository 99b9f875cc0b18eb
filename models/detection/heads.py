"""Two-stream heads: one stream says what a box shows, the other which box to believe."""

from typing import Literal

import torch
from torch import nn
from torchvision.ops import RoIAlign

HeadName = Literal["wsddn", "contrastive"]

CONTEXT_FACTOR = 1.8


class Regions(nn.Module):
    """A feature vector for each box: `bins` x `bins` samples of a feature map, then `neck`."""

    def __init__(self, neck: nn.Module, width: int, bins: int, stride: int, samples: int) -> None:
        super().__init__()
        self.neck, self.width = neck, width
        self.align = RoIAlign(bins, 1 / stride, samples, aligned=True)
        outer = ((torch.arange(bins) + 0.5) * 2 / bins - 1).abs() > 1 / CONTEXT_FACTOR
        self.hollow = nn.Buffer(outer[:, None] | outer, persistent=False)

    def pool(self, features: torch.Tensor, boxes: torch.Tensor) -> torch.Tensor:
        """[N,C,bins,bins] for boxes [N,5]: the image's row in the batch, then the corners."""
        pooled: torch.Tensor = self.align(features.float(), boxes)
        return pooled.to(features.dtype)

    def forward(self, pooled: torch.Tensor, frame: bool = False) -> torch.Tensor:
        """[N,width]. A `frame` leaves out the bins of the box shrunk by the context factor."""
        described: torch.Tensor = self.neck(pooled * self.hollow if frame else pooled)
        return described


class Head(nn.Module):
    def __init__(self, regions: Regions, class_count: int) -> None:
        super().__init__()
        self.regions = regions
        self.classify = nn.Linear(regions.width, class_count)
        self.localize = nn.Linear(regions.width, class_count, bias=False)  # the softmax over boxes cancels a bias

    def forward(self, features: torch.Tensor, rois: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Scores [B,R,classes], zero for padding. Their sum over the boxes is the image's score."""
        rows = mask.nonzero()[:, :1].to(rois.dtype)
        what, where = self.streams(features, torch.cat([rows, rois[mask]], 1))
        shape = (*mask.shape, what.shape[1])
        scores, logits = rois.new_zeros(shape), rois.new_full(shape, torch.finfo(rois.dtype).min)
        scores[mask], logits[mask] = what.float(), where.float()
        return scores * logits.softmax(1)

    def streams(self, features: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Class scores and localisation logits, both [N,classes]."""
        raise NotImplementedError

    def losses(self, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """For each image and class, from image scores and labels of 1 or -1."""
        raise NotImplementedError


class WSDDN(Head):
    """A softmax over classes times a softmax over boxes, with a log loss (Bilen and Vedaldi, 2016)."""

    def streams(self, features: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        described = self.regions(self.regions.pool(features, boxes))
        logits = self.classify(described).float()
        # A softmax over a single class would always say 1.
        return logits.softmax(1) if logits.shape[1] > 1 else logits.sigmoid(), self.localize(described)

    def losses(self, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return -(torch.where(labels > 0, scores, 1 - scores).clamp(min=0) + 1e-6).log()


class Contrastive(Head):
    """Localises by a box's inner frame minus its surroundings, with a hinge loss (Kantorov et al., 2016)."""

    def streams(self, features: torch.Tensor, boxes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        margin = (boxes[:, 3:] - boxes[:, 1:3]) * (CONTEXT_FACTOR - 1) / 2
        grown = torch.cat([boxes[:, :1], boxes[:, 1:3] - margin, boxes[:, 3:] + margin], 1)
        inside, around = self.regions.pool(features, boxes), self.regions.pool(features, grown)
        contrast = self.regions(inside, frame=True) - self.regions(around, frame=True)
        return self.classify(self.regions(inside)), self.localize(contrast)

    def losses(self, scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return (1 - scores * labels).relu()


HEADS: dict[HeadName, type[Head]] = {"wsddn": WSDDN, "contrastive": Contrastive}
