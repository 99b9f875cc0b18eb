"""Steps for images with label masks."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

import stoker

from ._steps import BatchStep, lacking


@stoker.register("one_labelled_pixel")
@dataclass
class OneLabelledPixel(stoker.Transform):
    """Keep one random labelled pixel of each mask, and make the rest void. Put it after the geometric steps."""

    per_row = True

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        for holder, key, mask in sample.find(stoker.Mask):
            labels = holder[key].numpy(force=True)
            labelled = np.flatnonzero(labels != mask.void)
            if len(labelled):
                chosen, sparse = labelled[rng.integers(len(labelled))], np.full_like(labels, mask.void)
                sparse.flat[chosen] = labels.flat[chosen]
                holder[key] = torch.from_numpy(sparse).to(holder[key].device)
        return sample


@stoker.register("pad_to_largest")
@dataclass
class PadToLargest(BatchStep):
    """Pad a batch's images (with `fill`) and masks (with void) right and below, and add each one's `size`.

    Args:
        fill: The value of the padding in images.
    """

    fill: Annotated[int, Field(ge=0, le=255)] = 0

    def __call__(self, sample: stoker.Sample, rng: np.random.Generator) -> stoker.Sample:
        sizes = None
        for key in sample:
            value = sample.raw(key)
            rows = value.rows if isinstance(value, stoker.Column) else [value] * len(sample["index"])
            if isinstance(first := rows[0], stoker.Image | stoker.Mask):
                sizes = [row.shape[-2:] for row in rows]
                if isinstance(value, stoker.Column):
                    sample[key] = value.pad(fill=first.void if isinstance(first, stoker.Mask) else self.fill)
        if sizes is None:
            raise lacking(sample, "images or masks")
        if sample.takes_new_keys:
            sample["size"] = torch.tensor(sizes)
        return sample
