"""The same few scenes, as each labelling tool writes them."""

import json

import numpy as np
import PIL.Image

from stoker.datamodules.detection import Boxes

from .voc import object_xml

CLASSES = ["cone", "traffic light"]
SCENES = {
    "train": {
        "a": ((48, 64), [(0, [8, 6, 40, 30]), (1, [44, 24, 60, 48])]),
        "b": ((64, 40), [(1, [5, 16, 25, 56])]),
        "c": ((48, 64), []),
    },
    "valid": {"d": ((32, 80), [(0, [20, 4, 60, 28])]), "e": ((40, 40), [])},
}
"""Each picture's height and width, and its objects' classes and corners."""
TINY_MODEL = (
    "model.backbone=test_resnet",
    "model.weights=null",
    "model.width=32",
    "dataset.transforms.train.fit.size=[64,64]",
    "loader.num_workers=0",
)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def draw(path, size, objects):
    """An object is pure red or pure green, by its class."""
    pixels = np.zeros((*size, 3), np.uint8)
    for number, (x1, y1, x2, y2) in objects:
        pixels[y1:y2, x1:x2, number] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path, quality=95)


def each_scene():
    return [(split, name, *scene) for split, scenes in SCENES.items() for name, scene in scenes.items()]


def with_xml(root, image, xml):
    for split, name, size, objects in each_scene():
        draw(root / image.format(split=split, name=name), size, objects)
        body = "".join(object_xml(CLASSES[number], box) for number, box in objects)
        stated = f"<size><width>{size[1]}</width><height>{size[0]}</height><depth></depth></size>"
        write(root / xml.format(split=split, name=name), f"<annotation>{stated}{body}</annotation>")
    return root


def with_labels(root, image, labels):
    """The empty training picture has an empty file, and the other has none."""
    for split, name, (height, width), objects in each_scene():
        draw(root / image.format(split=split, name=name), (height, width), objects)
        rows = [
            f"{number} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} {(x2 - x1) / width} {(y2 - y1) / height}\n"
            for number, (x1, y1, x2, y2) in objects
        ]
        if name != "e":
            write(root / labels.format(split=split, name=name), "".join(rows))
    return root


def cvat(root, lists=("Train", "Validation")):
    with_xml(root, "JPEGImages/{name}.jpg", "Annotations/{name}.xml")
    for name, scenes in zip(lists, SCENES.values(), strict=False):
        write(root / f"ImageSets/Main/{name}.txt", "\n".join(scenes))
    rows = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncone:128,0,0::\ntraffic light:::\n"
    write(root / "labelmap.txt", rows)
    return root


def roboflow_voc(root):
    return with_xml(root, "{split}/{name}.jpg", "{split}/{name}.xml")


def roboflow_yolo(root):
    splits = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
    write(root / "data.yaml", f"{splits}\nnc: 2\nnames: {CLASSES}\n\nroboflow:\n  version: 4")
    return with_labels(root, "{split}/images/{name}.jpg", "{split}/labels/{name}.txt")


def roboflow_coco(root):
    categories = [{"id": id_, "name": name} for id_, name in enumerate(["cone", *CLASSES])]  # the first is a parent
    for split, scenes in SCENES.items():
        document = {"images": [], "annotations": [], "categories": categories}
        for id_, (name, (size, objects)) in enumerate(scenes.items()):
            draw(root / split / f"{name}.jpg", size, objects)
            document["images"].append({"id": id_, "file_name": f"{name}.jpg", "height": size[0], "width": size[1]})
            for number, (x1, y1, x2, y2) in objects:
                own = {"image_id": id_, "category_id": number + 1, "bbox": [x1, y1, x2 - x1, y2 - y1], "iscrowd": 0}
                document["annotations"].append(own)
        write(root / split / "_annotations.coco.json", json.dumps(document))
    return root


def load(root, steps=None, **options):
    steps = steps or {}
    return Boxes(root, transforms={"train": steps, "eval": steps}, num_workers=0, batch_size=4, cache=False, **options)


def contents(data, split):
    """In the form of `SCENES`."""
    source, found = data.source(split), {}
    for index in range(len(source)):
        sample = source[index]
        boxes = sample["boxes"].corners.round(3).tolist()
        found[source.name(index)] = sample["image"].size, list(zip(sample["labels"].tolist(), boxes, strict=True))
    return found
