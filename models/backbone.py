"""Pretrained networks from timm, which is imported only when one is asked for."""

import difflib
import functools
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import torch
import xxhash
from torch import nn

import stoker

from . import pretrained

log = logging.getLogger(__name__)

PUBLISHED = "pretrained"
"""The value of `model.weights` that means those on the hub."""

_FINEST_STRIDE = 8


class Backbone(nn.Module):
    """A timm model without its classifier. Frozen, it also keeps its batch norms' statistics and drops nothing out."""

    def __init__(self, name: str, weights: str | None, frozen: bool) -> None:
        super().__init__()
        self.name, self.frozen = name, frozen
        self.network = self.create(name, weights)
        self.requires_grad_(not frozen).train()

    @staticmethod
    def expected_input(name: str) -> dict[str, Any]:
        """What the weights were trained on. It is part of timm itself, so it needs no network."""
        config = _config(name)
        mean, std = ([round(255 * value, 6) for value in values] for values in (config.mean, config.std))
        _, height, width = config.input_size

        def resize_for(crop: int | Sequence[int]) -> int | list[int]:
            """timm evaluates on the central `crop_pct` of a picture, which for some weights is squashed to a square."""
            if config.crop_mode == "border":
                raise stoker.ConfigError(
                    f"model.backbone: timm shows {name} the whole picture within a border, which the default steps do "
                    f"not do. Set dataset.transforms.eval.resize.size={height} to crop the centre, or "
                    f"[{height},{width}] to squash the picture."
                )
            if isinstance(crop, int) and config.crop_mode != "squash":
                return int(crop / config.crop_pct)
            return [int(side / config.crop_pct) for side in ([crop, crop] if isinstance(crop, int) else crop)]

        size = height if height == width else [height, width]
        return {"mean": mean, "std": std, "size": size, "resize": resize_for, "interpolation": config.interpolation}

    def create(self, name: str, weights: str | None) -> Any:
        if weights == PUBLISHED:
            return _with_published_weights(name, _config(name))
        config, network = _config(name), _built(name, download=False)
        if weights:  # timm's own loading would pass over the tensors that a wrong file lacks
            heads = [config.classifier] if isinstance(config.classifier, str) else config.classifier or []
            state = pretrained.read(weights, {}, also=PUBLISHED)
            pretrained.load(network, state, tuple(f"{head}." for head in heads), f"model.backbone={name}")
        return network

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    @property
    def channels(self) -> int:
        return int(getattr(self.network, "head_hidden_size", self.network.num_features))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """[N, channels] for [N,3,H,W]."""
        with self._explain_wrong_size(images):
            features: torch.Tensor = self.network(images)
        return features

    def stages(self) -> dict[int, tuple[int, int]]:
        """By stride, from fine to coarse, the number and the channels of the last stage that has that stride."""
        described = getattr(self.network, "feature_info", None)
        if not described or not hasattr(self.network, "forward_intermediates"):
            raise stoker.ConfigError(f"model.backbone: timm gives no feature maps for {self.name}. Choose another.")
        stages = {stage["reduction"]: (number, stage["num_chs"]) for number, stage in enumerate(described)}
        return {stride: stage for stride, stage in stages.items() if stride >= min(_FINEST_STRIDE, max(stages))}

    def maps(self, images: torch.Tensor) -> list[torch.Tensor]:
        """[N,C,h,w] for each of `stages`. Images are resized to whole cells, so each map covers them exactly."""
        stages = self.stages()
        size = [max(round(side / max(stages)), 1) * max(stages) for side in images.shape[-2:]]
        if size != list(images.shape[-2:]):
            images = nn.functional.interpolate(images, size, mode="bilinear")
        # Counted from the end, since some models number their stem and others do not.
        numbers = [number - len(self.network.feature_info) for number, _ in stages.values()]
        with self._explain_wrong_size(images):
            return list(self.network.forward_intermediates(images, numbers, norm=True, intermediates_only=True))

    def identity(self) -> tuple[str, ...]:
        """All that decides the features of given pixels, apart from the device and the precision."""
        import timm

        weights = xxhash.xxh3_128()
        for tensor in self.state_dict().values():
            weights.update(tensor_bytes(tensor))
        return self.name, weights.hexdigest(), timm.__version__, str(torch.__version__)

    @contextmanager
    def _explain_wrong_size(self, images: torch.Tensor) -> Iterator[None]:
        try:
            yield
        except (AssertionError, RuntimeError) as error:
            own, given = self.network.pretrained_cfg["input_size"][1:], images.shape[-2:]
            if tuple(own) == tuple(given) or isinstance(error, torch.OutOfMemoryError):
                raise
            raise stoker.ConfigError(
                f"model.backbone: {self.name} failed on pictures of {given[0]}x{given[1]} ({error}). "
                f"It was made for {own[0]}x{own[1]}: set that size in dataset.transforms."
            ) from error


def tensor_bytes(tensor: torch.Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


@functools.cache
def _config(name: str) -> Any:
    import timm

    known = sorted({*timm.list_models(), *timm.list_models(include_tags=True)})
    if name in known:
        return timm.get_pretrained_cfg(name)
    typed = name.lower().rpartition("/")[2]  # as copied from the hub
    near = difflib.get_close_matches(typed, known) or [other for other in known if typed in other][:3]
    advice = f"Did you mean {' or '.join(near)}?" if near else "timm.list_pretrained() gives the names."
    raise stoker.ConfigError(f"model.backbone: timm has no model called {name!r}. {advice}")


def _built(name: str, download: bool) -> Any:
    import timm

    create = functools.partial(timm.create_model, name, pretrained=download, num_classes=0)
    # Vision transformers take other sizes than their own only if asked to, and other models refuse the question.
    with suppress(TypeError):
        return create(dynamic_img_size=True, dynamic_img_pad=True)
    return create()


def _with_published_weights(name: str, config: Any) -> Any:
    import huggingface_hub as hub

    if not config.has_weights:
        raise stoker.ConfigError(f"model.backbone: {name} has no published weights. Give model.weights=PATH, or null.")
    for chatty in ("timm", "httpx", "httpx2", "huggingface_hub"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    try:
        repository, files = config.hf_hub_id, ["model.safetensors", "pytorch_model.bin"]
        cached = (hub.try_to_load_from_cache(repository, file) for file in files)
        if repository and not config.hf_hub_filename and not any(cached):
            # One request that fails at once. The download would go on trying for most of a minute.
            hub.file_exists(repository, files[0])
            log.info("Downloading the weights of %s into the Hugging Face cache.", name)
        return _built(name, download=True)
    except Exception as error:  # the hub's client has its own kinds, which change with its version
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0][:200] or type(cause).__name__
        raise stoker.ConfigError(
            f"model.backbone: cannot get the weights of {name} from the Hugging Face hub ({reason}).\n"
            "Check the connection, or give their file as model.weights=PATH."
        ) from error
