"""Start-up, throughput and private memory at the usual size of a data set and at ten times that."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import scipy.io

from benchmarks import options, report, startup

_SPANS_S = 4, 8, 4  # the first and the last are reported
_VIDEO_CLASSES = 101
_FEATURES = 4096


def _videos(root: Path, count: int, usual: Path) -> None:
    originals, rows = sorted(usual.glob("*/*")), []
    for number in range(count):
        label = number % _VIDEO_CLASSES
        original = originals[number % len(originals)].resolve()
        link = root / f"Class{label}/v_Class{label}_g{number % 25:02d}_c{number}{original.suffix}"
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(original)
        rows.append(f"{link.relative_to(root)} {label + 1}")
    (root / "trainlist01.txt").write_text("\n".join(rows))
    (root / "classInd.txt").write_text("\n".join(f"{label + 1} Class{label}" for label in range(_VIDEO_CLASSES)))


def _sequences(root: Path, gigabytes: int, usual: Path) -> None:
    rng = np.random.default_rng(0)
    frames = gigabytes * 10**9 // (4 * _FEATURES)
    ids = np.repeat(np.arange(frames // 10), rng.integers(10, 61, frames // 10))[:frames]
    block = rng.random((4096, _FEATURES), np.float32)
    with h5py.File(root / "train.h5", "w") as file:
        file["seq_number"], file["labels"] = ids, ids[:, None] % 10
        outputs = file.create_dataset("outputs", (frames, _FEATURES), np.float32)
        for start in range(0, frames, len(block)):
            outputs[start : start + len(block)] = block[: frames - start]


def _photographs(root: Path, count: int, usual: Path) -> None:
    originals = scipy.io.loadmat(next(usual.glob("*.mat")))["boxes"].ravel()
    ids, cells = [f"{number:06d}" for number in range(count)], np.empty((1, count), object)
    for folder, suffix in (("JPEGImages", "jpg"), ("Annotations", "xml")):
        (root / folder).mkdir()
        for number, name in enumerate(ids):
            (root / folder / f"{name}.{suffix}").symlink_to(usual / folder / f"{ids[number % len(originals)]}.{suffix}")
    cells[0] = [originals[number % len(originals)] for number in range(count)]
    (root / "ImageSets/Main").mkdir(parents=True)
    (root / "ImageSets/Main/trainval.txt").write_text("\n".join(ids))
    scipy.io.savemat(root / "SelectiveSearchtrainval.mat", {"boxes": cells, "images": np.array(ids, object)})


_CASES: dict[str, tuple[Callable[[Path, int, Path], None], int, str]] = {
    "ucf101": (_videos, 13_320, "videos"),
    "sequential": (_sequences, 1, "GB"),
    "detection": (_photographs, 5_000, "images"),
}


def _page_in(folder: Path) -> None:
    """The system may have dropped part of a large file since writing it, and the disk would then be measured."""
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 24):
                pass


def main() -> None:
    lines = []
    for entry in options.entries(options.parser("benchmarks.growth", __doc__).parse_args()):
        if entry.dataset not in _CASES:
            continue
        write, size, unit = _CASES[entry.dataset]
        usual_root, *others = entry.workload().overrides
        usual, root = Path(usual_root.partition("=")[2]), entry.scratch / "growth"
        overrides = [f"dataset.root={root / 'data'}", f"cache.dir={root / 'cache'}", *others]
        for count in (size, 10 * size):
            shutil.rmtree(root, ignore_errors=True)
            (root / "data").mkdir(parents=True)
            write(root / "data", count, usual)
            os.sync()  # or writing the files out would compete with the measurement
            cold = startup.measure(entry.dataset, overrides).first_batch_s
            _page_in(root / "data")
            warm, (early, _, late), memory = startup.measure(entry.dataset, overrides, _SPANS_S)
            name = f"{entry.dataset}, {count:,} {unit}"
            lines.append([name, f"{cold:.1f} / {warm:.1f}", f"{early:,.0f} / {late:,.0f}", f"{memory:.0f}"])
        shutil.rmtree(root)
    columns = ["First batch, s: cold / warm cache", "Samples/s: at first / after 12 s", "Private memory, MB"]
    print(report.table(["Data", *columns], lines))


if __name__ == "__main__":
    main()
