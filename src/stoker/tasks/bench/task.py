"""`task=bench`."""

import logging
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import PositiveFloat

from stoker.app.runs import Run
from stoker.lightning.trainer import choose_device, devices_on_node
from stoker.loading.workers import usable_cpus
from stoker.media import kernel
from stoker.tasks.bench.causes import causes
from stoker.tasks.bench.profile import profile
from stoker.tasks.bench.report import draw_chart, parts_table, trials_table
from stoker.tasks.bench.throughput import measure
from stoker.tasks.bench.tuning import tune
from stoker.tasks.bench.with_model import compare_training

log = logging.getLogger(__name__)

_HARMLESS_WAIT = 0.05

Rates = dict[str, dict[str, float]]


@dataclass
class Bench:
    """Measure the loader, show where its time goes, and say what to change."""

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
        log.info("Where one worker's time goes:\n%s", parts_table(parts))
        found = causes(data, self.split, parts, cpus)
        run.result["bench"] = {"parts": [part._asdict() for part in parts], "causes": found}
        run.result["bench"]["pixel_path"] = kernel.describe()
        rates: Rates = {}
        if self.with_model:
            metrics |= self._with_model(run, device, rates)
        if self.tune:
            metrics |= self._tuned(run, device, cpus, rates)
        for cause in found:
            log.info("Cause: %s", cause)
        name = f"{run.config['dataset'].get('name') or type(data).__name__}{' (demo data)' * data.demo}"
        title = f"{name}, {self.split}: {metrics['samples_per_s']:,.0f} samples a second to the {device.type.upper()}"
        draw_chart(run.folder / "bench.png", title, parts, rates)
        log.info("Wrote %s", run.folder / "bench.png")
        return metrics

    def _with_model(self, run: Run, device: torch.device, rates: Rates) -> dict[str, float]:
        metrics = compare_training(run, device, self.seconds)
        loaded, held, share = (
            metrics[key] for key in ("train_samples_per_s", "held_batch_samples_per_s", "wait_share")
        )
        if share < _HARMLESS_WAIT:
            verdict = "A faster loader would not speed up training."
        elif metrics["blocked_share"] < share / 2:
            verdict = "Most batches are ready in time, but making them takes CPU time from the model."
        else:
            verdict = f"A faster loader could speed up training by up to {1 / (1 - share):.2f}x."
        log.info(
            "Training takes %.1f samples/s from the loader and %.1f from one held batch, so the model waits "
            "%.0f%% of the time. %s",
            *(loaded, held, 100 * share, verdict),
        )
        rates[f"Training: the model waits {share:.0%} of the time"] = {"on the loader": loaded, "on a held batch": held}
        return metrics

    def _tuned(self, run: Run, device: torch.device, cpus: int, rates: Rates) -> dict[str, float]:
        log.info("Trying worker counts and modes, for %g s each.", self.seconds / 2)
        tuning = tune(run.data, self.split, device, self.seconds / 2, cpus)
        trials, before, best = tuning
        log.info("The loader alone:\n%s", trials_table(trials))
        overrides = " ".join(best.setting.overrides)
        if not before.setting.num_workers:
            log.info("Workers also fetch while the model computes, a gain that the loader alone does not show.")
        if best is before:
            log.info("Nothing was reliably faster than the configured setting (gain 1.00x):\n  %s", overrides)
        else:
            log.info(
                "Measured again in turn, %s gave %.1f samples/s against %.1f, a gain of %.2fx. Paste:\n  %s",
                *(best.label, best.samples_per_s, before.samples_per_s, tuning.gain, overrides),
            )
        run.result["bench"] |= {
            "trials": [trial.setting._asdict() | {"samples_per_s": trial.samples_per_s} for trial in trials],
            "overrides": best.setting.overrides,
        }
        rates[f"The loader alone. Use {overrides} ({tuning.gain:.2f}x)"] = {
            trial.label + " (configured)" * (trial is trials[0]): trial.samples_per_s for trial in trials
        }
        return {"tuned_samples_per_s": best.samples_per_s, "tuning_gain": tuning.gain}
