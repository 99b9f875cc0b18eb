"""Overlapping windows along one long video, against one decode of the file."""

import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import av
import psutil

import stoker
from benchmarks import options
from benchmarks.data import files, videos

ROUNDS = 3
LONG = "test/long.mp4"
WINDOW_S, HOP_S = 1.28, 0.64  # 32 frames, and 16


def joined(scratch: Path, data: Path | None) -> Path:
    """A folder with the 720p videos as one of 3,600 frames."""
    parts = videos.joined_at_720p(scratch, videos.ucf101(scratch, data, 32))

    def join(into: Path) -> None:
        (into / LONG).parent.mkdir()
        with av.open(str(into / LONG), "w") as whole, av.open(str(parts[0])) as first:
            stream, start = whole.add_stream_from_template(first.streams.video[0]), 0
            for path in parts:
                with av.open(str(path)) as part:
                    for packet in (packet for packet in part.demux() if packet.size):
                        packet.pts, packet.dts = (packet.pts or 0) + start, (packet.dts or 0) + start
                        packet.stream = stream
                        whole.mux(packet)
                    start += part.streams.video[0].duration or 0

    return files.kept(scratch, parts, join)[0].parent


def decode_once(folder: Path) -> None:
    """On one thread, with no pixel converted."""
    with av.open(str(folder / LONG)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass


def slide(folder: Path, workers: int) -> Callable[[], None]:
    steps = "~dataset.transforms.train.normalize", "~dataset.transforms.eval.normalize"
    windows = f"dataset.window={WINDOW_S}", f"dataset.hop={HOP_S}"
    data = stoker.load("ucf101", f"dataset.root={folder}", *steps, *windows, f"loader.num_workers={workers}")
    data.use_info({"classes": ["a", "b"]})

    def run() -> None:
        for _ in data.batches("test"):
            pass

    return run


def timed(run: Callable[[], None]) -> tuple[float, float]:
    """Seconds on the clock, and of CPU time in all processes."""

    def now() -> tuple[float, float]:
        everybody = psutil.Process(), *psutil.Process().children(recursive=True)
        return time.perf_counter(), sum(sum(process.cpu_times()[:2]) for process in everybody)

    wall, cpu = now()
    run()
    return now()[0] - wall, now()[1] - cpu


def main() -> None:
    (entry,) = options.entries(options.parser("benchmarks.windows", __doc__, ["clips_720p"]).parse_args())
    folder = joined(entry.scratch / entry.dataset, entry.data)
    sides = {workers: slide(folder, workers) for workers in (0, 2)}
    ratios: dict[int, list[list[float]]] = {workers: [] for workers in sides}
    for _, (workers, run) in itertools.product(range(ROUNDS), sides.items()):
        once = timed(lambda: decode_once(folder))
        ratios[workers].append([own / plain for own, plain in zip(timed(run), once, strict=True)])
    print("| Workers | Time, over one decode | CPU time, over one decode |\n| --- | --- | --- |")
    for workers, rounds in ratios.items():
        cells = (f"{statistics.median(own):.2f}x ({min(own):.2f}-{max(own):.2f})" for own in zip(*rounds, strict=True))
        print(f"| {workers} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
