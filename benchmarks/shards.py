"""WebDataset tars and parquet files against `webdataset` and `datasets`, on the disk and in an S3 bucket, and start-up
as a set grows. The bucket needs seaweedfs's `weed`, and `curl`."""

import os

# Before they are imported: neither peer may ask the Hugging Face Hub for anything.
os.environ.update(HF_HUB_OFFLINE="1", HF_UPDATE_DOWNLOAD_COUNTS="0", HF_DATASETS_DISABLE_PROGRESS_BARS="1")

import argparse
import io
import multiprocessing
import resource
import shutil
import signal
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import PIL.Image
import psutil
import s3fs
import torch
import webdataset
from torch.utils.data import DataLoader

import stoker
import stoker.datamodules.images
from benchmarks import recipes, report, startup
from benchmarks.data import photographs
from benchmarks.s3 import Store, running_store
from stoker.engine.workers import usable_cpus
from stoker.tasks.bench.throughput import memory_mb

SAMPLES, SHARDS, ROW_GROUP, BATCH, SHUFFLE_BUFFER = 3200, 8, 100, 32, 1000
CLASSES = [f"class{number}" for number in range(10)]
DELAY_MS = 20
LATER_EPOCHS = 2
SMALL_SHARD = 10_000

Epoch = Callable[[int], Iterable[torch.Tensor]]
"""From its number to the labels of each batch."""


class Side(NamedTuple):
    name: str
    form: str
    make: Callable[[list[str], int, Path], Epoch]
    """From the shards, the workers and an empty folder for a cache."""
    is_peer: bool = False


class Run(NamedTuple):
    first_epoch_rate: float
    later_rate: float
    cpu_ms: float
    """For a sample, in all of its processes."""
    memory_mb: float
    first_bytes: int
    later_bytes: float
    later_requests: float


def _stoker(shards: list[str], workers: int, cache: Path, *more: str) -> Epoch:
    settings = [f"loader.batch_size={BATCH}", f"loader.num_workers={workers}", f"cache.dir={cache}", *more]
    settings += ["dataset.val_fraction=0", "dataset.transforms.train.random_resized_crop.scale=[0.08,1]"]
    data = stoker.load("images", f"dataset.root={shards[0].rpartition('/')[0]}", *settings)
    return lambda number: (batch["label"] for batch in data.batches("train", number))


def _stoker_without_copies(shards: list[str], workers: int, cache: Path) -> Epoch:
    return _stoker(shards, workers, cache, "cache.max_gb=0")


def _one_line(shards: list[str], workers: int, cache: Path) -> Epoch:
    rows = datasets.Dataset.from_parquet(shards, cache_dir=str(cache))
    loader = stoker.Loader(rows, recipes.RECIPES["basic"](), BATCH, shuffle=True, num_workers=workers)
    return lambda _: (batch["label"] for batch in loader)


def _webdataset(shards: list[str], workers: int, _: Path) -> Epoch:
    """It reads a signed URL through `curl`, which fetches while the worker decodes."""
    urls = [s3fs.S3FileSystem().url(shard) if stoker.is_url(shard) else shard for shard in shards]
    stream = webdataset.WebDataset(urls, shardshuffle=len(urls)).shuffle(SHUFFLE_BUFFER).decode("pil")
    stream = stream.to_tuple("jpg", "cls").map_tuple(recipes.RECIPES["basic"](), None)
    loader = DataLoader(stream, BATCH, num_workers=workers, persistent_workers=True)
    return lambda _: (labels for _, labels in loader)


def _transformed(rows: dict[str, Any], transform: Any = recipes.RECIPES["basic"]()) -> dict[str, Any]:  # noqa: B008
    return {"image": [transform(image.convert("RGB")) for image in rows["image"]], "label": rows["label"]}


def _mapped(shards: list[str], workers: int, cache: Path) -> Epoch:
    rows = datasets.Dataset.from_parquet(shards, cache_dir=str(cache)).with_transform(_transformed)
    loader = DataLoader(rows, BATCH, shuffle=True, num_workers=workers, persistent_workers=True)
    return lambda _: (batch["label"] for batch in loader)


def _streamed(shards: list[str], workers: int, cache: Path) -> Epoch:
    stream = datasets.IterableDataset.from_parquet(shards, cache_dir=str(cache))
    # By default it mixes up to ten files in one worker, and so leaves the other workers idle on a small set.
    stream = stream.shuffle(seed=0, buffer_size=SHUFFLE_BUFFER, max_buffer_input_shards=len(shards) // workers)
    stream = stream.map(_transformed, batched=True, batch_size=BATCH)
    loader = DataLoader(stream, BATCH, num_workers=workers, persistent_workers=True)
    return lambda number: stream.set_epoch(number) or (batch["label"] for batch in loader)


_COMMON = [
    Side("Stoker", "tar", _stoker),
    Side("`webdataset`", "tar", _webdataset, is_peer=True),
    Side("Stoker", "parquet", _stoker),
    Side("`datasets`, streaming", "parquet", _streamed, is_peer=True),
]
SIDES = {
    "local": [
        *_COMMON,
        Side("`datasets`, memory-mapped", "parquet", _mapped, is_peer=True),
        Side("`stoker.Loader` over that", "parquet", _one_line),
    ],
    "s3": [Side("Stoker, `cache.max_gb=0`", "tar", _stoker_without_copies), *_COMMON],
}


def _write(folder: Path, pictures: Sequence[bytes], labels: Sequence[int], name: str) -> None:
    """One shard of each form, as each library writes it."""
    for form in ("tar", "parquet"):
        (folder / form).mkdir(parents=True, exist_ok=True)
    with webdataset.TarWriter(f"{folder}/tar/{name}.tar") as writer:
        for number, (picture, label) in enumerate(zip(pictures, labels, strict=True)):
            writer.write({"__key__": f"{number:07d}", "jpg": picture, "cls": label})
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=CLASSES))
    rows = datasets.Dataset.from_dict({"image": [{"bytes": own} for own in pictures], "label": labels}, features)
    rows.to_parquet(f"{folder}/parquet/{name}.parquet", batch_size=ROW_GROUP)


def _write_photographs(folder: Path, originals: Sequence[Path]) -> None:
    """Each gets a comment of its own, or parquet would store the repeats only once."""
    for shard in range(SHARDS):
        numbers = range(shard, SAMPLES, SHARDS)
        contents = (originals[number % len(originals)].read_bytes() for number in numbers)
        pictures = [b"\xff\xd8\xff\xfe\0\x0a%08d" % n + own[2:] for n, own in zip(numbers, contents, strict=True)]
        _write(folder, pictures, [n // SHARDS % len(CLASSES) for n in numbers], f"train-{shard}")


def _run(side: Side, shards: list[str], workers: int, cache: Path) -> Run:
    """In a process of its own, timed from making the loader."""
    warnings.filterwarnings("ignore", "This DataLoader will create")
    marks, memory = [(time.perf_counter(), int(_relay["bytes"]), int(_relay["requests"]))], 0.0
    epoch = side.make(shards, workers, cache)
    for number in range(1 + LATER_EPOCHS):
        assert sum(map(len, epoch(number))) == SAMPLES
        marks.append((time.perf_counter(), int(_relay["bytes"]), int(_relay["requests"])))
    cpu_s = sum(sum(own.cpu_times()[:4]) for own in psutil.Process().children())
    cpu_s += sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    for count, _ in enumerate(epoch(1 + LATER_EPOCHS)):
        if count == SAMPLES // BATCH // 2:
            windows = Path(tempfile.gettempdir()).glob("stoker-window-*/*")
            memory = memory_mb() + sum(file.stat().st_size for file in windows) / 1e6
            break
    first = [after - before for before, after in zip(marks[0], marks[1], strict=True)]
    later = [(after - before) / LATER_EPOCHS for before, after in zip(marks[1], marks[-1], strict=True)]
    cpu_ms = 1e3 * cpu_s / SAMPLES / (1 + LATER_EPOCHS)
    return Run(SAMPLES / first[0], SAMPLES / later[0], cpu_ms, memory, int(first[1]), later[1], later[2])


_relay: Any = {"bytes": 0, "requests": 0}
"""The store's counters, which forked processes share."""


def _compare(place: str, folder: Path, store: Store | None, options: Any) -> list[list[str]]:
    """The sides take turns. Each keeps the worker count with which its epochs were fastest."""
    roots = {form: store.upload(folder / form, form) if store else folder / form for form in ("tar", "parquet")}
    counts = options.workers or [usable_cpus(), 2 * usable_cpus()][: 2 if store else 1]
    runs: dict[Side, dict[int, list[Run]]] = {side: {count: [] for count in counts} for side in SIDES[place]}
    for _ in range(options.rounds):
        for side, by_count in runs.items():
            shards = [f"{roots[side.form]}/train-{number}.{side.form}" for number in range(SHARDS)]
            for count, own in by_count.items():
                with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                    own.append(pool.submit(_run, side, shards, count, folder / "cache").result())
                print(f"{place}, {side.form}, {side.name}, {count} workers: {own[-1]}", file=sys.stderr, flush=True)
                shutil.rmtree(folder / "cache", ignore_errors=True)
                os.sync()  # or the next side would pay for writing this one's cache
    best = {side: max(by_count.values(), key=lambda own: _median(own).later_rate) for side, by_count in runs.items()}
    lines = []
    for side, own in sorted(best.items(), key=lambda item: item[0].form):
        run, size = _median(own), sum(file.stat().st_size for file in (folder / side.form).iterdir())
        peers = [
            _median(one) for peer in runs if peer.is_peer and peer.form == side.form for one in runs[peer].values()
        ]
        ratios = [f"{run[n] / max(peer[n] for peer in peers):.2f}x" for n in (0, 1)]
        rates = [
            f"{run[n]:,.0f} ({min(one[n] for one in own):,.0f} to {max(one[n] for one in own):,.0f})" for n in (0, 1)
        ]
        fetched = f"{run.first_bytes / size:.2f} / {run.later_bytes / size:.2f}, {run.later_requests:,.0f}"
        figures = ["" if side.is_peer else " / ".join(ratios), f"{run.cpu_ms:.2f}", f"{run.memory_mb:,.0f}"]
        lines.append([place, side.form, side.name, *rates, *figures, fetched if store else ""])
    return lines


def _median(runs: Sequence[Run]) -> Run:
    return Run._make(map(statistics.median, zip(*runs, strict=True)))


def _growth(folder: Path, sizes: Sequence[int], workers: int) -> list[list[str]]:
    """All shards of a form are hard links to one file, to spare the disk. Each is indexed by itself."""
    PIL.Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "JPEG", optimize=True)
    _write(folder, [picture.getvalue()] * SMALL_SHARD, [n % len(CLASSES) for n in range(SMALL_SHARD)], "val")
    lines = []
    for form in ("parquet", "tar"):
        for size in sizes:
            for number in range(size // SMALL_SHARD):
                if not (link := folder / form / f"train-{number:05d}.{form}").exists():
                    link.hardlink_to(folder / form / f"val.{form}")
            given = [f"dataset.root={folder / form}", f"cache.dir={folder}/cache", f"loader.num_workers={workers}"]
            cold, warm = (startup.measure("images", given) for _ in range(2))
            times = f"{cold.first_batch_s:.1f} / {warm.first_batch_s:.1f}"
            lines.append([form, f"{size:,}", times, f"{cold.private_mb:,.0f} / {warm.private_mb:,.0f}"])
            shutil.rmtree(folder / "cache")
    return lines


def main() -> None:
    global _relay
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shards", description=__doc__)
    parser.add_argument("--photographs", type=Path, metavar="ROOT", help="your data; generated if not given")
    parser.add_argument("--only", nargs="+", choices=(parts := ["local", "s3", "growth"]), default=parts)
    parser.add_argument(
        "--workers", type=int, nargs="+", help="the counts to try: the cores, and for S3 twice that too"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10**6, 10**7], help="the samples of the growing sets")
    options, lines = parser.parse_args(), []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if {"local", "s3"} & set(options.only):
            _write_photographs(folder, photographs.found(folder, options.photographs, SAMPLES))
        lines += _compare("local", folder, None, options) if "local" in options.only else []
        if "s3" in options.only:
            with running_store() as store:
                _relay, store.relay["delay_ms"] = store.relay, DELAY_MS
                lines += _compare("s3", folder, store, options)
        columns = ["Place", "Shards", "Side", "First epoch, samples/s", "Later epochs", "Ratio: first / later"]
        columns += ["CPU, ms a sample", "Memory and window, MB", "Fetched, of the data: first / later, and requests"]
        print(report.machine(), report.table(columns, lines), sep="\n", flush=True)
        if "growth" in options.only:
            columns = [
                "Shards",
                "Samples",
                "First batch, s: cold / warm cache",
                "Private memory, MB: cold / warm cache",
            ]
            workers = (options.workers or [usable_cpus()])[0]
            print("\n" + report.table(columns, _growth(folder / "small", sorted(options.sizes), workers)))


if __name__ == "__main__":
    main()
