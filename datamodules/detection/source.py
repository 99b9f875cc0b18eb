"""One split's images with their objects, and for weak supervision also with their proposals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import stoker

from ..readers.annotations import Annotations, far_outside
from ..readers.files import identity_of
from ..readers.pictures import MediaOpener, upright_size
from .image_list import ImageList
from .preview import add_objects, object_names
from .proposals import GridProposals, StoredProposals


class ImagesWithBoxes(stoker.Source):
    """A split of images, each with the `boxes` and `labels` of its objects unless the split has no annotations.

    Args:
        images: The split's files.
        truth: Their objects.
        opener: The data set's way to open a file.
    """

    draws = False

    def __init__(self, images: ImageList, truth: Annotations, opener: MediaOpener) -> None:
        self.subset, self.coco_ids, self._is_labelled = images.subset, images.coco_ids, not images.missing_labels
        self._ids, self._files, self._groups = np.array(images.ids), np.array(images.files), images.groups
        self._annotation_files, self._truth, self._opener = np.array(images.annotation_files), truth, opener

    def __len__(self) -> int:
        return len(self._ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        image, truth, own = self._image(index), self._truth, self._truth.of(index)
        if not self._is_labelled:
            return {"image": image}
        return {
            "image": image,
            "boxes": stoker.Boxes(truth.in_pixels(truth.boxes[own], image.size), image.size),
            "labels": truth.classes[own],
            "crowd": truth.crowd[own],
            "difficult": truth.difficult[own] & (not self.coco_ids),  # COCO's tools know only crowds
        }

    def _image(self, index: int) -> stoker.Image:
        """The way up that it was annotated. A fault of its annotation is raised here."""
        image = self._opener.image(self.file(index), upright=False)
        if image.orientation > 1 and self._is_upright(index, image):
            image = self._opener.image(self.file(index), upright=True)
        if fault := self._truth.fault(index, image.size):
            if self.coco_ids:
                raise stoker.DataError(self.file(index), f"its entry in {self._annotation_files[0]} {fault}")
            raise stoker.DataError(str(self._annotation_files[index]), fault)
        return image

    def _is_upright(self, index: int, image: stoker.Image) -> bool:
        """By the stated size, or else by where the boxes lie. A picture that nothing refers to is upright."""
        faults = [self._misfit(index, size) for size in (image.size, upright_size(image.size, image.orientation))]
        if faults[0] is None:
            return self._opener.orientation != "stored"
        return self._opener.is_upright(self.file(index), image.orientation, not faults[0], not faults[1])

    def _misfit(self, index: int, size: stoker.Size) -> str | None:
        """Why the image cannot be of `size`; "" if it can, and None if nothing refers to its pixels."""
        return self._truth.fault(index, size) if self._is_labelled or self._truth.sizes[index].all() else None

    def name(self, index: int) -> str:
        return str(self._ids[index])

    def file(self, index: int) -> str:
        return str(self._files[index])

    def groups(self) -> NDArray[np.str_] | None:
        return self._groups

    def fingerprint(self) -> tuple[object, ...]:
        sizes, truth = np.array([identity_of(file)[1] for file in self._files.tolist()], np.int64), self._truth
        objects = [array.tobytes() for array in (truth.offsets, truth.boxes, truth.classes, truth.difficult)]
        return self._ids.tolist(), sizes.tobytes(), objects if self._is_labelled else None

    def preview(self, sample: stoker.Sample, info: stoker.Info, panel: object) -> None:
        sample.pop("frame", None)
        if {"labels", "difficult", "crowd"} <= sample.keys():
            flags = sample["difficult"].tolist(), sample["crowd"].tolist()
            sample["boxes_names"] = object_names(info.classes, sample.pop("labels").tolist(), *flags)


class ImagesWithProposals(ImagesWithBoxes):
    """A split of images, each with its proposals, its labels and its objects.

    `image` and `rois` follow the geometric steps. `roi_originals`, `size` and `gt_boxes` stay as in the file.

    Args:
        images: The split's files.
        truth: Their objects.
        labels: For each image and class: 1 present, -1 absent, 0 only difficult or not known.
        proposals: Their candidate boxes.
        opener: The data set's way to open a file.
    """

    def __init__(
        self,
        images: ImageList,
        truth: Annotations,
        labels: NDArray[np.int8],
        proposals: GridProposals | StoredProposals,
        opener: MediaOpener,
    ) -> None:
        super().__init__(images, truth, opener)
        self._labels, self._proposals = labels, proposals

    def __getitem__(self, index: int) -> dict[str, Any]:
        image, truth = self._image(index), self._truth
        (boxes, scores), own = self._proposals.read(index, size := image.size), truth.of(index)
        return {
            "image": image,
            "flipped": False,
            "size": np.array(size, np.int64),
            "rois": stoker.Boxes(boxes, size),
            "roi_originals": boxes,
            "roi_scores": scores,
            "labels": self._labels[index].astype(np.float32),
            "gt_boxes": truth.in_pixels(truth.boxes[own], size),
            "gt_labels": truth.classes[own],
            "gt_difficult": truth.difficult[own],
            **({"gt_crowd": truth.crowd[own]} if self.coco_ids and self._is_labelled else {}),
        }

    def _misfit(self, index: int, size: stoker.Size) -> str | None:
        if (fault := super()._misfit(index, size)) is None and isinstance(self._proposals, StoredProposals):
            return far_outside(self._proposals.extents[index].tolist(), size)
        return fault

    def fingerprint(self) -> tuple[object, ...]:
        return *super().fingerprint(), self._proposals.fingerprint

    def preview(self, sample: stoker.Sample, info: stoker.Info, panel: object) -> None:
        add_objects(sample, info.classes)
