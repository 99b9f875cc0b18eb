"""Start-up, throughput and private memory at the usual size of a data set and at ten times that."""

import itertools
import shutil
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import psutil
import scipy.io

import stoker
from benchmarks import contender, options, report

_TIMED_S = 4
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


def _private_mb() -> float:
    """Memory that no file backs. Mapped pages are the page cache, which every process shares."""
    memory = psutil.Process().memory_info()
    return (memory.rss - memory.shared) / 1e6


def _start(dataset: str, overrides: Sequence[str], timed_s: float) -> tuple[float, float, float]:
    """The seconds to the first batch, the samples a second after it, and the private memory that was added."""
    before, began = _private_mb(), time.perf_counter()
    data = stoker.load(dataset, *overrides)
    batches = itertools.chain.from_iterable(data.batches("train", epoch) for epoch in itertools.count())
    next(batches)
    first, samples = time.perf_counter(), 0
    while time.perf_counter() - first < timed_s:
        samples += len(next(batches)["index"])
    return first - began, samples / (time.perf_counter() - first), _private_mb() - before


def _in_new_process(dataset: str, overrides: Sequence[str], timed_s: float) -> tuple[float, float, float]:
    with ProcessPoolExecutor(1, contender.context(huge_pages=False)) as pool:
        return pool.submit(_start, dataset, overrides, timed_s).result()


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
            cold = _in_new_process(entry.dataset, overrides, 0)[0]
            warm, rate, memory = _in_new_process(entry.dataset, overrides, _TIMED_S)
            lines.append(
                [f"{entry.dataset}, {count:,} {unit}", f"{cold:.1f} / {warm:.1f}", f"{rate:,.0f}", f"{memory:.0f}"]
            )
        shutil.rmtree(root)
    print(report.table(["Data", "First batch, s: cold / warm cache", "Samples/s", "Private memory, MB"], lines))


if __name__ == "__main__":
    main()
