"""Archives and an S3 bucket against the folder, and start-up as an archive grows. It needs seaweedfs's `weed`."""

import argparse
import io
import signal
import statistics
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
import s3fs
import torch
from torch.utils.data import DataLoader, Dataset

import stoker
from benchmarks import report, startup
from benchmarks.data import files, photographs, videos
from benchmarks.s3 import Store, running_store
from benchmarks.specialists import crops
from benchmarks.specialists.photographs import OpenCvPhotographs
from benchmarks.workloads import clips

DELAY_MS = 20
ROUNDS, REMOTE_ROUNDS = 9, 3
MEMBERS = 10_000

Epoch = Callable[[], int]


def _fetched(url: str) -> bytes:
    """In one request. By default s3fs would first ask for the size."""
    return bytes(s3fs.S3FileSystem(max_concurrency=1).cat_file(url))


class _RemotePhotographs(OpenCvPhotographs):
    def content(self, index: int) -> bytes:
        return _fetched(self.paths[index])


class _RemoteClips(Dataset[tuple[torch.Tensor, int]]):
    """With PyAV, which decodes from memory."""

    def __init__(self, urls: Sequence[str]) -> None:
        self.urls = urls

    def __len__(self) -> int:
        return len(self.urls)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        clip = np.zeros((clips.FRAMES, clips.SIDE, clips.SIDE, 3), np.uint8)
        with av.open(io.BytesIO(_fetched(self.urls[index])), "r", metadata_errors="ignore") as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1
            crop = crops.ucf101(stream.height, stream.width)
            start = int(torch.randint(max(stream.frames - clips.FRAMES, 1), ()))
            container.seek(start, stream=stream)  # an AVI counts time in frames
            frames = (frame for frame in container.decode(stream) if (frame.pts or 0) >= start)
            for out, frame in zip(clip, frames, strict=False):
                crop.write(frame.to_ndarray(format="rgb24"), out)
        return torch.from_numpy(clip), index % 2


def _packed(folder: Path, paths: Iterable[str]) -> tuple[Path, Path]:
    zipped, tarred = folder.with_suffix(".zip"), folder.with_suffix(".tar")
    with zipfile.ZipFile(zipped, "w") as zip_file, tarfile.open(tarred, "w", dereference=True) as tar_file:
        for path in paths:
            zip_file.write(path, name := str(Path(path).relative_to(folder)))
            tar_file.add(path, name)
    return zipped, tarred


def _rates(sides: dict[str, Epoch], rounds: int) -> dict[str, list[float]]:
    """After an epoch to warm up, the sides take turns."""
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + rounds):
        for name, epoch in sides.items():
            began = time.perf_counter()
            rates[name].append(epoch() / (time.perf_counter() - began))
    return {name: own[1:] for name, own in rates.items()}


def _compare(title: str, dataset: str, originals: list[Path], store: Store, scratch: Path, options: Any) -> list[Any]:
    batch_size, peer_type = (64, _RemotePhotographs) if dataset == "images" else (8, _RemoteClips)
    count, workers = options.batches * batch_size, options.workers
    paths = files.repeated(originals, count, folder := scratch / title)
    for path in map(Path, paths):  # as links to a few files, the folder would have a hundredth of an archive's bytes
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content)
    (zipped, tarred), url = _packed(folder, paths), store.upload(folder, title)
    settings = [f"loader.batch_size={batch_size}", f"loader.num_workers={workers}", f"cache.dir={scratch}/cache"]
    settings += ["dataset.val_fraction=0", "~dataset.transforms.train.normalize"]
    settings += ["dataset.transforms.train.random_resized_crop.scale=[0.08,1]"] if dataset == "images" else []
    with ExitStack() as stack:

        def own(root: object, *more: str) -> Epoch:
            data = stoker.load(dataset, f"dataset.root={root}", *settings, *more)
            stack.callback(data.close)
            return partial(_epoch, data, iter(range(1 + ROUNDS)))

        # The peer waits for each file in turn, so a part of them gives the same rate.
        urls = [f"{url}/{Path(path).relative_to(folder)}" for path in paths[: workers * max(batch_size, 48)]]
        peer = DataLoader(peer_type(urls), batch_size, True, num_workers=workers, persistent_workers=True)
        local = {"folder": own(folder), "zip": own(zipped), "tar": own(tarred), "kept": own(url, "cache.remote=true")}
        rates = _rates(local, ROUNDS)
        rates |= _rates({"remote": own(url), "peer": lambda: sum(len(labels) for _, labels in peer)}, REMOTE_ROUNDS)
    rows = [
        ("Uncompressed zip", "zip", "the folder", "folder", 0.9),
        ("Tar", "tar", "the folder", "folder", 0.9),
        (f"S3, {DELAY_MS} ms a request", "remote", "`DataLoader` with s3fs", "peer", 3),
        ("S3, later epochs with `cache.remote=true`", "kept", "the folder", "folder", 0.9),
    ]
    return [
        [title, form, _shown(rates[own]), f"{against}: {_shown(rates[other])}", _ratio(rates, own, other), f"{goal}x"]
        for form, own, against, other, goal in rows
    ]


def _epoch(data: Any, numbers: Any) -> int:
    """As the last, so that its workers begin nothing during another side's turn."""
    return sum(len(batch["index"]) for batch in data.stream("train", next(numbers), "cpu", last=True))


def _shown(rates: list[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"


def _ratio(rates: dict[str, list[float]], own: str, other: str) -> str:
    """Round by round, since the machine's own speed drifts."""
    return f"{statistics.median(np.divide(rates[own], rates[other])):.2f}x"


def _growth(scratch: Path, workers: int) -> list[list[str]]:
    content, lines = b"P6 8 8 255\n" + bytes(192), []
    for count in (MEMBERS, 10 * MEMBERS):
        stem = f"{scratch}/{count}"
        with zipfile.ZipFile(f"{stem}.zip", "w") as zipped, tarfile.open(f"{stem}.tar", "w") as tar:
            for number in range(count):
                member = tarfile.TarInfo(f"class{number % 100}/{number}.ppm")
                member.size = len(content)
                zipped.writestr(member.name, content)
                tar.addfile(member, io.BytesIO(content))
    for suffix in ("zip", "tar"):
        for count in (MEMBERS, 10 * MEMBERS):
            given = [f"dataset.root={scratch}/{count}.{suffix}", f"cache.dir={scratch}/cache"]
            cold, warm = (startup.measure("images", [*given, f"loader.num_workers={workers}"]) for _ in range(2))
            times = f"{cold.first_batch_s:.2f} / {warm.first_batch_s:.2f}"
            lines.append([f"{suffix}, {count:,} members", times, f"{cold.private_mb:.0f} / {warm.private_mb:.0f}"])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.storage", description=__doc__)
    for name in ("photographs", "ucf101"):
        parser.add_argument(f"--{name}", type=Path, metavar="ROOT", help="your data; generated if not given")
    parser.add_argument("--only", nargs="+", choices=(parts := ["photographs", "clips", "growth"]), default=parts)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batches", type=int, default=96, help="in an epoch")
    options, lines = parser.parse_args(), []
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server is stopped too
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with running_store() as store:
            store.relay["delay_ms"] = DELAY_MS
            for title, dataset, find, data in (
                ("photographs", "images", photographs.found, options.photographs),
                ("clips", "ucf101", videos.ucf101, options.ucf101),
            ):
                if title in options.only:
                    originals = find(scratch, data and data.absolute(), 240)
                    lines += _compare(title, dataset, originals, store, scratch, options)
        print(report.table(["Files", "Form", "Samples/s", "Against", "Ratio", "Target"], lines), flush=True)
        if "growth" in options.only:
            columns = ["Archive", "First batch, s: cold / warm cache", "Private memory, MB: cold / warm cache"]
            print("\n" + report.table(columns, _growth(scratch, options.workers)))


if __name__ == "__main__":
    main()
