"""`task=export`."""

import importlib.util
import inspect
import io
import logging
import tempfile
from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from stoker.app import run_folder
from stoker.app.runs import Run
from stoker.base.errors import ConfigError, StokerError
from stoker.engine.fetch import Fetcher
from stoker.engine.sampler import Job
from stoker.lightning.model import Model
from stoker.media import Image, Picture, Spatial, Video
from stoker.pipeline.sample import Sample
from stoker.storage import replacing, writing

log = logging.getLogger(__name__)

_TRACED_ROWS, _CHECKED_ROWS = 2, (1, 3)
_TOLERANCE = 1e-3  # of the largest output
_READ_OPTIONS = ("orientation", "bit_depth")
_RESIZING = "Antialiased, as torchvision's antialias=True. Bilinear, unless a step has another interpolation."
_READING: dict[type, str] = {
    Image: "RGB, turned by its EXIF orientation unless dataset.orientation is stored, with square pixels, and "
    "with transparency laid on white (on black if all that shows is white).",
    Video: "RGB frames in the order of a plain decode, turned as a player shows them.",
}


@dataclass
class Export:
    """Write a checkpoint's model as `model.pt2`, with its normalisation inside. It loads without Stoker.

    Args:
        onnx: Also write `model.onnx`.
    """

    onnx: bool = False

    def __post_init__(self) -> None:
        if self.onnx and not all(map(importlib.util.find_spec, ("onnxscript", "onnxruntime"))):
            raise ConfigError("task.onnx=true needs ONNX. Run: pip install onnxruntime onnxscript")

    def __call__(self, run: Run) -> dict[str, float]:
        model, data = run.trained_model().eval(), run.data
        network = _WithDeviceSteps(model, data.fetcher("val" if data.has_split("val") else "test"))
        traced = network.inputs(_TRACED_ROWS)
        path = run.folder / "model.pt2"
        with torch.no_grad():
            any_batch_size = (tuple({0: torch.export.Dim.DYNAMIC} for _ in traced),)
            program = _explained(network, torch.export.export, network, traced, dynamic_shapes=any_batch_size)
            with writing(path), replacing(path) as temporary:
                with temporary.open("wb") as file:
                    torch.export.save(program, file)
                with temporary.open("rb") as file:
                    metrics = {"largest_difference": network.compare(torch.export.load(file).module())}
            if self.onnx:
                metrics["onnx_largest_difference"] = _write_onnx(network, program, path.with_suffix(".onnx"))
            output = _described(network(*traced))
        before = [step for step in network.steps if step.transform.stage != "device"]
        description = {
            "classes": data.info.get("classes"),
            **{key: data.info[key] for key in ("target", "label_names") if key in data.info},
            "inputs": [_input(key, network.example, tensor) for key, tensor in zip(network.keys, traced, strict=True)],
            "output": output,
            "dataset": {key: value for key, value in run.config["dataset"].items() if key in _READ_OPTIONS},
            "steps_before": {step.name: _arguments(step.transform, run.eval_steps.get(step.name)) for step in before},
            "steps_inside": [step.name for step in network.steps if step.transform.stage == "device"],
        }
        run_folder.write_json(path.with_suffix(".json"), description)
        log.info("Wrote %s. model.json has its classes and inputs.", path)
        return metrics


class _WithDeviceSteps(torch.nn.Module):
    """The device steps and then the model, whose `forward` names the entries of the batch that it takes."""

    def __init__(self, model: Model, fetcher: Fetcher) -> None:
        super().__init__()
        self.model, self.steps, self._fetcher = model, fetcher.pipeline.steps, fetcher
        count = min(len(fetcher.source), max(_CHECKED_ROWS))
        samples = (fetcher.batch(Job(0, (index,))) for index in range(count))
        sizes = {tuple(value.shape for _, _, value in sample.find(Picture)) for sample in samples}
        self._usable = count if len(sizes) == 1 else 1  # the export has one size
        self.example = self._batch(1)
        parameters = inspect.signature(model.forward).parameters.values()
        self.keys = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
        if not all(key in self.example and isinstance(self.example[key], torch.Tensor) for key in self.keys):
            raise StokerError(
                f"{type(model).__name__} cannot be exported: its forward takes {', '.join(self.keys)}. "
                f"It must take tensors of the batch by their names, of which there are {', '.join(self.example)}."
            )

    def forward(self, *tensors: torch.Tensor) -> Any:
        sample = Sample()
        for key, tensor in zip(self.keys, tensors, strict=True):
            kind = self.example.raw(key)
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


def _arguments(step: object, configured: Mapping[str, Any] | None) -> dict[str, Any]:
    """With the defaults that its config leaves out, such as a resize's filter."""
    defaults = {name: own.default for name, own in inspect.signature(type(step)).parameters.items()}
    simple = {name: value for name, value in defaults.items() if isinstance(value, str | float | int)}
    return simple | dict(configured or {})


def _input(key: str, batch: Sample, tensor: torch.Tensor) -> dict[str, Any]:
    reading = _READING.get(type(batch.raw(key)))
    return {"name": key, **_described(tensor)} | ({"reading": reading, "resizing": _RESIZING} if reading else {})


def _described(tensor: torch.Tensor) -> dict[str, Any]:
    return {"dtype": str(tensor.dtype).removeprefix("torch."), "shape": ["batch", *tensor.shape[1:]]}


def _explained(network: _WithDeviceSteps, work: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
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
            f"{type(network.model).__name__} cannot be exported. {reason.rstrip('.')}. "
            "stoker.load_run can still use it."
        ) from error


def _write_onnx(network: _WithDeviceSteps, program: torch.export.ExportedProgram, path: Path) -> float:
    import onnxruntime

    converted = _explained(network, torch.onnx.export, program, input_names=network.keys, verbose=False)
    # A large model's weights go into a second file, which the first names. So both keep their names when they move.
    with writing(path), tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        converted.save(draft := Path(folder, path.name))
        session = onnxruntime.InferenceSession(draft, providers=["CPUExecutionProvider"])

        def exported(*tensors: torch.Tensor) -> Any:
            inputs = {key: tensor.numpy() for key, tensor in zip(network.keys, tensors, strict=True)}
            return session.run(None, inputs)[0]

        difference = network.compare(exported)
        for file in sorted(draft.parent.iterdir(), reverse=True):
            file.replace(path.with_name(file.name))
    return difference
