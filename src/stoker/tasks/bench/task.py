"""`task=bench`."""

import logging
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import PositiveFloat

from stoker.app.runs import Run
from stoker.engine.workers import usable_cpus
from stoker.lightning.trainer import choose_device, devices_on_node
from stoker.media import kernel
from stoker.tasks.bench.causes import causes
from stoker.tasks.bench.profile import as_table, draw_chart, profile
from stoker.tasks.bench.throughput import measure
from stoker.tasks.bench.tuning import tune
from stoker.tasks.bench.with_model import compare_training

log = logging.getLogger(__name__)

_HARMLESS_WAIT = 0.05


@dataclass
class Bench:
    """Measure the loader, show where its time goes, and say what to change.

    Args:
        split: The split to load.
        seconds: For the warm-up at most, and then for the measurement. The profile and each trial get half of it.
        with_model: Also train, on the loader and on one held batch, to see how long the model waits.
        tune: Also try worker counts and modes, and print the best as overrides.
    """

    split: Literal["train", "val", "test"] = "train"
    seconds: PositiveFloat = 5
    with_model: bool = False
    tune: bool = False

    def __post_init__(self) -> None:
        if self.with_model and self.split != "train":
            raise ValueError(f"with_model measures training, so it needs split=train; got {self.split}")

    def __call__(self, run: Run) -> dict[str, float]:
        data, device = run.data, choose_device(run.config["trainer"])
        ranks = devices_on_node(run.config["trainer"])
        cpus = max(usable_cpus() // ranks, 1)
        if ranks > 1:
            log.info("This measures one of %d ranks, with its share of the CPUs: %d.", ranks, cpus)
            data.configure(num_workers=data.settings.worker_count(ranks))
        log.info("Pixels are resized by %s.", kernel.describe())
        metrics = measure(data, self.split, device, self.seconds)
        parts = profile(data, self.split, device, self.seconds / 2)
        log.info("Where one worker's time goes:\n%s", as_table(parts))
        found = causes(data, self.split, parts, cpus)
        run.result["bench"] = {"parts": [part._asdict() for part in parts], "causes": found}
        run.result["bench"]["pixel_path"] = kernel.describe()
        if self.with_model:
            metrics |= self._with_model(run, device)
        if self.tune:
            metrics |= self._tuned(run, device, cpus)
        for cause in found:
            log.info("Cause: %s", cause)
        name = f"{run.config['dataset'].get('name') or type(data).__name__}{' (demo data)' * data.demo}"
        title = f"{name}, {self.split}: {metrics['samples_per_s']:,.0f} samples a second to the {device.type.upper()}"
        draw_chart(parts, title, run.folder / "bench.png")
        return metrics

    def _with_model(self, run: Run, device: torch.device) -> dict[str, float]:
        metrics = compare_training(run, device, self.seconds)
        if (share := metrics["wait_share"]) < _HARMLESS_WAIT:
            verdict = "A faster loader would not speed up training."
        elif metrics["blocked_share"] < share / 2:
            verdict = "Most batches are ready in time, but making them takes CPU time from the model."
        else:
            verdict = f"A faster loader could speed up training by up to {1 / (1 - share):.2f}x."
        loaded, held = metrics["train_samples_per_s"], metrics["held_batch_samples_per_s"]
        rates = f"{loaded:.1f} samples/s from the loader and {held:.1f} from one held batch"
        log.info("Training takes %s, so it waits %.0f%% of the time. %s", rates, 100 * share, verdict)
        return metrics

    def _tuned(self, run: Run, device: torch.device, cpus: int) -> dict[str, float]:
        log.info("Trying worker counts and modes, for %g s each. The configured one comes first.", self.seconds / 2)
        rates, best, samples_per_s, gain = tune(run.data, self.split, device, self.seconds / 2, cpus)
        for setting, rate in rates.items():
            log.info("  %10.1f samples/s  %s", rate, " ".join(setting.overrides))
        if not (configured := next(iter(rates))).num_workers:
            log.info("Workers also fetch while the model computes, a gain that the loader alone does not show.")
        verdict = "Nothing was reliably faster than" if best == configured else f"For a gain of {gain:.2f}x, paste"
        log.info("%s:\n  %s", verdict, " ".join(best.overrides))
        trials = [setting._asdict() | {"samples_per_s": rate} for setting, rate in rates.items()]
        run.result["bench"] |= {"trials": trials, "overrides": best.overrides}
        return {"tuned_samples_per_s": samples_per_s, "tuning_gain": gain}
