"""Images with boxes, in the formats of COCO, PASCAL VOC and YOLO: to learn from the boxes, or from image labels."""

from .boxes import Boxes
from .datamodule import Detection

__all__ = ["Boxes", "Detection"]
