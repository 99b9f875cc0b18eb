"""The share of time that R(2+1)D-18 waits for clips, and ResNet-50 for photographs. The goal on a GPU is under 2%."""

import json
import subprocess
import sys
from collections.abc import Iterator

from benchmarks import options, report
from benchmarks.contender import Entry

_TRAINING = ("model.weights=null", "task=bench", "task.with_model=true", "trainer.precision=auto")
_RESNET = ("dataset=images", "model.backbone=resnet50.a1_in1k", "loader.batch_size=128", "dataset.val_fraction=0")


def _cases(entry: Entry) -> Iterator[tuple[str, list[str]]]:
    workload = entry.workload()
    if not workload.dataset:
        yield "ResNet-50, photographs", [*_RESNET, f"dataset.root={entry.scratch / 'photographs/files'}"]
        return
    for name, overrides in entry.variants().items():
        yield f"R(2+1)D-18, {name}", ["experiment=ucf101_r2plus1d", *workload.overrides, *overrides]


def main() -> None:
    parser = options.parser("benchmarks.waiting", __doc__, ["ucf101", "photographs"])
    parser.add_argument("overrides", nargs="*", help="for each run, such as loader.batch_size=2")
    chosen, lines = parser.parse_args(), list[list[str]]()
    for entry in options.entries(chosen):
        for name, overrides in _cases(entry):
            folder = chosen.out / "waiting" / str(len(lines))
            placed = (
                f"hydra.run.dir={folder}",
                f"cache.dir={entry.scratch / 'cache'}",
                f"trainer.accelerator={chosen.device}",
            )
            arguments = *overrides, *_TRAINING, "task.seconds=15", *placed, *chosen.overrides
            subprocess.run([sys.executable, "-m", "stoker", *arguments], check=True)
            metrics = json.loads((folder / "result.json").read_text())["metrics"]
            lines.append([name, f"{metrics['train_samples_per_s']:,.0f}", f"{metrics['wait_share']:.1%}"])
    print(report.table(["Training", "Samples/s", "Waiting share"], lines))


if __name__ == "__main__":
    main()
