"""Starting weights. `model.weights` is a name that torchvision downloads, or a state dict's file.

A model gets `weights=None` whenever a checkpoint supplies its parameters. So whatever the starting weights decide
must be in the model's state dict.
"""

import logging
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn

import stoker

log = logging.getLogger(__name__)

State = Mapping[str, torch.Tensor]

# Not torchvision's DEFAULT, which may change with its version.
_RELEASES = {"imagenet": "IMAGENET1K_V1", "coco": "COCO_WITH_VOC_LABELS_V1", "kinetics400": "KINETICS400_V1"}


def read(weights: str, published: Mapping[str, str], also: str | None = None) -> State:
    """The tensors of `weights`. `published` maps names, such as `imagenet`, to the torchvision model that has them."""
    if weights in published:
        stored = _downloaded(published[weights], weights)
    elif (path := Path(weights).expanduser()).is_file():
        stored = _read_safetensors(path) if path.suffix.lower() == ".safetensors" else stoker.read_weights(path)
    else:
        choices = ", ".join([*published, *filter(None, [also]), "a state dict's file"])
        raise stoker.ConfigError(f"model.weights: there is no file {weights}. This model takes {choices} or null.")
    if isinstance(stored, Mapping):
        stored = stored.get("state_dict", stored)
    # The prefixes are those of DataParallel, and of the built-in models' own checkpoints.
    state = {
        str(name).removeprefix("module.").removeprefix("network."): value
        for name, value in (stored.items() if isinstance(stored, Mapping) else ())
        if isinstance(value, torch.Tensor)
    }
    if not state:
        raise stoker.ConfigError(f"model.weights: {weights} holds no state dict, which maps names to tensors.")
    return state


def load(network: nn.Module, state: State, head: tuple[str, ...], chosen_by: str) -> None:
    """Copy `state` into `network`, which the option `chosen_by` describes.

    Names that start with one of `head` are taken where they fit. All others must match exactly.
    """
    own = network.state_dict()
    fitting = {name: value for name, value in state.items() if name in own and value.shape == own[name].shape}
    misfits = [name for name in {**own, **state} if name not in fitting and not name.endswith("num_batches_tracked")]
    for name in misfits:
        if not name.startswith(head):
            found, needed = (list(side[name].shape) if name in side else "absent" for side in (state, own))
            raise stoker.ConfigError(
                f"model.weights does not fit {chosen_by}: {name} is {found} in the weights and {needed} in the model."
            )
    if fresh := own.keys() & misfits:
        log.info("model.weights has no match for %d tensors of the head, which start afresh.", len(fresh))
    network.load_state_dict(own | fitting)


def _read_safetensors(path: Path) -> State:
    import safetensors.torch

    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise stoker.ConfigError(f"model.weights: cannot read {path}: {error}") from error


def _downloaded(model: str, name: str) -> Any:
    release = torchvision.models.get_model_weights(model)[_RELEASES[name]]
    try:
        return release.get_state_dict(weights_only=True, check_hash=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        reason = error if isinstance(error, OSError) else f"the download is damaged; see {torch.hub.get_dir()}"
        raise stoker.ConfigError(
            f"model.weights: cannot get {release.url} ({reason}). Give the file as model.weights=PATH, or null."
        ) from error
