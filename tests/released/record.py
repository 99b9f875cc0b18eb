"""Records what the installed Stoker gives, into a new folder: `python -m tests.released.record FOLDER`."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import yaml

import stoker
from tests.released import cases


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "stoker", *arguments], check=True, stdout=subprocess.PIPE).stdout


def keep(run, folder, *left_out):
    """A copy that names no path of this machine."""
    shutil.copytree(run, folder, ignore=shutil.ignore_patterns("*.log", ".lock", ".jobs", "multirun.yaml", *left_out))
    for path in folder.rglob("*.ckpt"):
        checkpoint = torch.load(path, weights_only=True)
        for state in checkpoint.values():
            if isinstance(state, dict) and "root" in state:
                state["root"] = "/data"  # as if it had moved since
        torch.save(checkpoint, path)


def record_sweep(folder, scratch):
    command("-m", *cases.SWEEP, f"hydra.sweep.dir={scratch / 'sweep'}")
    keep(scratch / "sweep", folder, "best.ckpt", "logs", "summary.csv")


def record_run(arguments, folder, scratch):
    """A run that stopped early, with its test scores and the weights that resuming it ends in."""
    run = scratch / folder.name
    command(*arguments, f"trainer.max_steps={cases.STOPPED_AT}", f"hydra.run.dir={run}")
    keep(run, folder)
    command(f"resume={run}", cases.PLUGIN, "task=test", f"hydra.run.dir={run}_test")
    tested = json.loads(Path(f"{run}_test/result.json").read_text())
    command(f"resume={run}", cases.PLUGIN, f"trainer.max_steps={cases.RESUMED_TO}")
    weights = dict(torch.load(run / "checkpoints/last.ckpt", weights_only=True)["state_dict"])
    return {"metrics": tested["metrics"], "samples": tested["samples"], "weights": weights}


def record_names():
    home = Path(stoker.__file__).parent
    texts = [file.read_text() for file in home.glob("conf/**/*.yaml")]
    stoker.load("siftflow").pipeline("train")  # which imports the steps
    steps = [
        f"{cls.__module__}.{name}"
        for module in [module for name, module in sys.modules.items() if name.startswith("stoker.plugins.")]
        for name, cls in vars(module).items()
        if inspect.isclass(cls) and issubclass(cls, stoker.Transform)
    ]
    choices = [f"dataset={name}" for name in cases.DATASETS]
    choices += [f"task={file.stem}" for file in sorted(home.glob("conf/task/*.yaml"))]
    return {
        "public": stoker.__all__,
        "paths": sorted({*re.findall(r"_target_: (stoker[\w.]+)", "".join(texts)), *steps}),
        "keys": {choice: cases.keys_of(yaml.safe_load(command(choice, "--cfg", "job"))) for choice in choices},
    }


def main(out):
    out.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"STOKER_CACHE": f"{scratch}/cache", "OMP_NUM_THREADS": "1"}
        torch.save({case: cases.batches(case) for case in cases.BATCHES}, out / "batches.pt")
        runs = {name: record_run(arguments, out / name, Path(scratch)) for name, arguments in cases.RUNS.items()}
        torch.save(runs, out / "runs.pt")
        record_sweep(out / "sweep", Path(scratch))
        (out / "names.json").write_text(json.dumps(record_names()) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
