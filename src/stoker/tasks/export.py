"""`task=export`."""

import importlib.util
import inspect
import io
import json
import logging
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from stoker.app.runs import Run
from stoker.base.errors import ConfigError, StokerError
from stoker.lightning.model import Model
from stoker.loading.fetch import Fetcher
from stoker.loading.sampler import Job
from stoker.media.lazy import Spatial
from stoker.media.raster import Picture
from stoker.steps.sample import Sample
from stoker.storage.files import replacing, writing

log = logging.getLogger(__name__)

_TRACED_ROWS, _CHECKED_ROWS = 2, (1, 3)
_TOLERANCE = 1e-3  # of the largest output


@dataclass
class Export:
    """Write a checkpoint's model as `model.pt2`, with its normalisation inside. It loads without Stoker."""

    onnx: bool = False

    def __post_init__(self) -> None:
        if self.onnx and not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
            raise ConfigError("task.onnx=true needs ONNX. Run: pip install onnxruntime onnxscript")

    def __call__(self, run: Run) -> dict[str, float]:
        model, data = run.trained_model().eval(), run.data
        whole = _Whole(model, data.fetcher("val" if data.has_split("val") else "test"))
        traced = whole.inputs(_TRACED_ROWS)
        path = run.folder / "model.pt2"
        with torch.no_grad():
            program = _explained(whole, torch.export.export, whole, traced, dynamic_shapes=_free_batch(traced))
            with writing(path), replacing(path) as temporary:
                with temporary.open("wb") as file:
                    torch.export.save(program, file)
                with temporary.open("rb") as file:
                    metrics = {"largest_difference": whole.compare(torch.export.load(file).module())}
            if self.onnx:
                metrics["onnx_largest_difference"] = _write_onnx(whole, program, path.with_suffix(".onnx"))
            description = {
                "classes": data.info.get("classes"),
                "inputs": [{"name": key, **_described(tensor)} for key, tensor in zip(whole.keys, traced, strict=True)],
                "output": _described(whole(*traced)),
                "steps_before": {
                    step.name: run.eval_steps.get(step.name) for step in whole.steps if step.transform.stage != "device"
                },
                "steps_inside": [step.name for step in whole.steps if step.transform.stage == "device"],
            }
        with writing(path), replacing(path.with_suffix(".json")) as temporary:
            temporary.write_text(json.dumps(description, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        log.info("Wrote %s. model.json has its classes and inputs.", path)
        return metrics


class _Whole(torch.nn.Module):
    """The device steps and then the model, whose `forward` names the entries of the batch that it takes."""

    def __init__(self, model: Model, fetcher: Fetcher) -> None:
        super().__init__()
        self.model, self.steps, self._fetcher = model, fetcher.pipeline.steps, fetcher
        count = min(len(fetcher.source), max(_CHECKED_ROWS))
        samples = (fetcher.batch(Job(0, (index,))) for index in range(count))
        sizes = {tuple(value.shape for _, _, value in sample.find(Picture)) for sample in samples}
        self._usable = count if len(sizes) == 1 else 1  # the export has one size
        self._first = self._batch(1)
        parameters = inspect.signature(model.forward).parameters.values()
        self.keys = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
        if not all(key in self._first and isinstance(self._first[key], torch.Tensor) for key in self.keys):
            raise StokerError(
                f"{type(model).__name__} cannot be exported: its forward takes {', '.join(self.keys)}. "
                f"It must take tensors of the batch by their names, of which there are {', '.join(self._first)}."
            )

    def forward(self, *tensors: torch.Tensor) -> Any:
        sample = Sample()
        for key, tensor in zip(self.keys, tensors, strict=True):
            kind = self._first.raw(key)
            tensor = tensor.float() if isinstance(kind, Picture) else tensor  # bytes would go through OpenCV
            sample[key] = kind.holding(tensor) if isinstance(kind, Spatial) else tensor
        sample = self._fetcher.pipeline.run("device", sample, self._fetcher.seed, 0, (0,))
        return self.model(*(sample[key] for key in self.keys))

    def inputs(self, rows: int) -> tuple[torch.Tensor, ...]:
        batch = self._batch(rows)
        return tuple(batch[key].clone() for key in self.keys)

    def compare(self, exported: Callable[..., Any]) -> float:
        """Against the model on batches as a trainer gets them, of other sizes than the one that was traced."""
        largest = 0.0
        for rows in _CHECKED_ROWS:
            batch = self._fetcher(self._job(rows), finish=True).batch
            expected = self.model(*(batch[key] for key in self.keys))
            found = torch.as_tensor(_explained(self, exported, *self.inputs(rows)))
            difference = float((found - expected).abs().max()) if found.shape == expected.shape else float("inf")
            if not difference <= _TOLERANCE * float(expected.abs().max()):
                raise StokerError(
                    f"The exported model differs from the trained one by {difference:.3g}, so it was not kept."
                )
            largest = max(largest, difference)
        return largest

    def _job(self, rows: int) -> Job:
        return Job(0, tuple(row % self._usable for row in range(rows)))

    def _batch(self, rows: int) -> Sample:
        batch: Sample = self._fetcher.batch(self._job(rows))
        return batch


def _free_batch(tensors: tuple[torch.Tensor, ...]) -> Any:
    return (tuple({0: torch.export.Dim.DYNAMIC} for _ in tensors),)


def _described(tensor: torch.Tensor) -> dict[str, Any]:
    return {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": ["batch", *tensor.shape[1:]]}


def _explained(whole: _Whole, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """torch raises errors of many kinds, and prints pages of its graph."""
    try:
        with redirect_stderr(io.StringIO()):
            return work(*arguments, **options)
    except Exception as error:
        reason = next(iter(str(error).strip().splitlines()), "")[:200]
        reason = f"{type(error).__name__}: {reason}"
        if isinstance(error, GuardOnDataDependentSymNode):
            reason = "A shape or a branch in its forward depends on the values in the batch."
        raise StokerError(
            f"{type(whole.model).__name__} cannot be exported. {reason.rstrip('.')}. stoker.load_run can still use it."
        ) from error


def _write_onnx(whole: _Whole, program: torch.export.ExportedProgram, path: Path) -> float:
    import onnxruntime

    converted = _explained(whole, torch.onnx.export, program, input_names=whole.keys, verbose=False)
    with writing(path), replacing(path) as temporary:
        temporary.write_bytes(converted.model_proto.SerializeToString())
        session = onnxruntime.InferenceSession(temporary, providers=["CPUExecutionProvider"])
        return whole.compare(
            lambda *tensors: session.run(
                None, {key: one.numpy() for key, one in zip(whole.keys, tensors, strict=True)}
            )[0]
        )
