"""`dataset=boxes` with its defaults, on real scenes with discs and squares drawn on them: its time and its scores.

    python -m benchmarks.boxes /data/SiftFlowDataset/Images scenes [OVERRIDE ...]

Every tenth photograph becomes a scene. Some have no object, and all have shapes of no class, in any colour.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
import PIL.ImageDraw

_CLASSES = ("disc", "square")
_SPLITS = ("train",) * 6 + ("val", "test")  # in turn, so that each split has every kind of scene
_SIDES = 18, 80  # pixels, on photographs of 256


def draw_scene(photograph: Path, rng: np.random.Generator) -> tuple[PIL.Image.Image, list[tuple[int, list[int]]]]:
    """The scene, and each object's class with its x, y, width and height."""
    image = PIL.Image.open(photograph).convert("RGB")
    draw, objects, taken = PIL.ImageDraw.Draw(image), [], np.zeros(image.size[::-1], bool)
    for kind in [*rng.integers(len(_CLASSES), size=rng.choice(5, p=[0.1, 0.2, 0.3, 0.2, 0.2])).tolist(), None]:
        side = int(rng.integers(*_SIDES))
        x, y = rng.integers(np.subtract(image.size, side)).tolist()
        if taken[y : y + side, x : x + side].mean() > 0.1:
            continue
        taken[y : y + side, x : x + side] = True
        right, bottom, colour = x + side - 1, y + side - 1, tuple(rng.integers(256, size=3).tolist())
        if kind is None:
            draw.polygon([(x, bottom), (right, bottom), (x + side // 2, y)], colour)
        else:
            (draw.ellipse, draw.rectangle)[kind]((x, y, right, bottom), colour)
            objects.append((kind, [x, y, side, side]))
    return image, objects


def write_scenes(photographs: Path, folder: Path, every: int = 10) -> None:
    """A folder for each split, with its images and a COCO JSON file."""
    rng, categories = np.random.default_rng(0), [{"id": id_, "name": name} for id_, name in enumerate(_CLASSES)]
    documents: dict[str, Any] = {own: {"images": [], "annotations": [], "categories": categories} for own in _SPLITS}
    for number, photograph in enumerate(sorted(photographs.rglob("*.jpg"))[::every]):
        split, (image, objects) = _SPLITS[number % len(_SPLITS)], draw_scene(photograph, rng)
        (folder / split).mkdir(parents=True, exist_ok=True)
        image.save(folder / split / photograph.name, quality=90)
        documents[split]["images"].append({"id": number, "file_name": photograph.name})
        documents[split]["annotations"] += [{"image_id": number, "category_id": k, "bbox": box} for k, box in objects]
    for split, document in documents.items():
        (folder / split / "annotations.json").write_text(json.dumps(document))


def _run(folder: Path, *overrides: str) -> Any:
    subprocess.run([sys.executable, "-m", "stoker", *overrides, f"hydra.run.dir={folder}"], check=True)
    return json.loads((folder / "result.json").read_text())["metrics"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photographs", type=Path, help="a folder of JPEGs, such as SIFT Flow's Images/")
    parser.add_argument("folder", type=Path, help="for the scenes and the runs")
    parser.add_argument("overrides", nargs="*", help="for the training")
    parser.add_argument("--val-only", action="store_true", help="leave the test split alone, as when tuning")
    options = parser.parse_intermixed_args()
    scenes, run = options.folder.absolute() / "scenes", options.folder.absolute() / time.strftime("%Y%m%d-%H%M%S")
    write_scenes(options.photographs, scenes)
    started = time.monotonic()
    figures = _run(run, "dataset=boxes", f"dataset.root={scenes}", *options.overrides)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    figures |= {"minutes": (time.monotonic() - started) / 60, "cpu_minutes": (usage.ru_utime + usage.ru_stime) / 60}
    if not options.val_only:
        figures |= _run(run.with_name(f"{run.name}-test"), "task=test", f"resume={run}")
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
