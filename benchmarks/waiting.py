"""The share of time that R(2+1)D-18 waits for clips on a GPU, with and without the decoded cache."""

import json
import subprocess
import sys

from benchmarks import options, report

_TRAINING = (
    "experiment=ucf101_r2plus1d",
    "model.weights=null",
    "task=bench",
    "task.with_model=true",
    "task.seconds=15",
    "trainer.precision=bf16-mixed",
)


def main() -> None:
    chosen = options.parser("benchmarks.waiting", __doc__).parse_args()
    chosen.only = ["ucf101"]
    (entry,) = options.entries(chosen)
    lines = []
    for name, overrides in entry.variants().items():
        folder = chosen.out / "waiting" / name.replace(", ", "_")
        arguments = [*_TRAINING, *entry.workload().overrides, *overrides, f"hydra.run.dir={folder}"]
        subprocess.run([sys.executable, "-m", "stoker", *arguments, f"trainer.accelerator={chosen.device}"], check=True)
        lines.append([name, f"{json.loads((folder / 'result.json').read_text())['metrics']['wait_share']:.1%}"])
    print(report.table(["Workload", "R(2+1)D-18 waits"], lines))


if __name__ == "__main__":
    main()
