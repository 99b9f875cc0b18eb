"""`python -m benchmarks.soak`: random kills must end in identical weights, and a long run must stay flat."""

import argparse
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

import stoker
from benchmarks.startup import private_mb

_TRAINING = (
    "dataset=ucf101",
    "dataset.transforms.train.clip.length=8",
    "task.checkpoint_every_n_steps=1",
    "trainer.accelerator=cpu",
)
_MEMORY_SLACK = 1.1


def _start(*overrides: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "stoker", *overrides]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)


def _modified(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def kills_change_nothing(kills: int, scratch: Path) -> bool:
    """A checkpoint is written at every step, so many kills land in a write."""
    rng = random.Random(0)
    training = (*_TRAINING, f"trainer.max_epochs={2 * kills}")
    if _start(*training, f"hydra.run.dir={scratch / 'unbroken'}").wait():
        return False
    killed, last = scratch / "killed", scratch / "killed/checkpoints/last.ckpt"
    run = _start(*training, f"hydra.run.dir={killed}")
    steps: list[int] = []
    for _ in range(kills):
        before = _modified(last)
        while _modified(last) == before and run.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.8))
        if run.poll() is not None:
            print(f"The run ended by itself, with status {run.returncode}, after {len(steps)} kills.")
            return False
        os.killpg(run.pid, signal.SIGKILL)
        run.wait()
        steps.append(torch.load(last, weights_only=True)["global_step"])
        workers = f"loader.num_workers={rng.randint(0, 3)}", f"loader.mode={rng.choice(['threads', 'processes'])}"
        run = _start(f"resume={killed}", *workers)
    if run.wait():
        return False
    ends = [torch.load(scratch / name / "checkpoints/last.ckpt", weights_only=True) for name in ("unbroken", "killed")]
    same = all(torch.equal(value, ends[1]["state_dict"][name]) for name, value in ends[0]["state_dict"].items())
    print(f"Killed at steps {steps} of {ends[0]['global_step']}: the weights {'are identical' if same else 'DIFFER'}.")
    return same


def stays_flat(clips: int, mode: str, overrides: list[str]) -> bool:
    data = stoker.load("ucf101", f"loader.mode={mode}", *overrides)
    batches = itertools.chain.from_iterable(data.batches("train", epoch) for epoch in itertools.count())
    own, readings, seen = psutil.Process(), [], 0
    first = next(batches)
    time.sleep(5)  # a full queue takes the most buffers, and without this it would first be reached by chance
    del first
    for mark in range(1, 6):
        while seen < clips * mark / 5:
            seen += len(next(batches)["index"])
        time.sleep(1)  # let the workers fill their queue and close their files
        processes = [own, *own.children(recursive=True)]
        # Not PSS, which moves whenever another program maps the same libraries.
        readings.append((round(private_mb()), sum(process.num_fds() for process in processes)))
    data.close()
    memory, files = zip(*readings, strict=True)
    print(f"{mode}, after each fifth of {seen} clips: private memory {memory} MB, open files {files}")
    return bool(memory[-1] <= memory[0] * _MEMORY_SLACK and files[-1] <= files[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--clips", type=int, default=5000)
    parser.add_argument("--ucf101", metavar="ROOT", help="the clips to read; demo data if not given")
    options = parser.parse_args()
    overrides = [f"dataset.root={options.ucf101}"] if options.ucf101 else []
    passed = [stays_flat(options.clips, mode, overrides) for mode in ("threads", "processes") if options.clips]
    if options.kills:
        with tempfile.TemporaryDirectory() as scratch:
            passed.append(kills_change_nothing(options.kills, Path(scratch)))
    sys.exit(0 if all(passed) else "The soak failed.")


if __name__ == "__main__":
    main()
