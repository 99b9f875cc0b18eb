"""Starting weights, as every model reads them."""

import pytest
import torch
import torchvision
from torch import nn

import stoker
from stoker.models import pretrained


def network(*widths):
    """Layer 0 is the head."""
    return nn.Sequential(*(nn.Linear(2, width) for width in widths))


@pytest.mark.parametrize("prefix", ["", "module.", "network."])
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_state_dict_is_read_however_it_was_saved(tmp_path, prefix, wrapped):
    state = network(3).state_dict()
    stored = {prefix + name: value for name, value in state.items()}
    torch.save({"state_dict": stored, "epoch": 3} if wrapped else stored, path := tmp_path / "weights.pt")
    torch.testing.assert_close(pretrained.read(str(path), {}), dict(state))


@pytest.mark.parametrize("content", [torch.ones(2), [torch.ones(2)], {}, {"state_dict": torch.ones(2)}, {"a": 1}])
def test_a_file_without_a_state_dict_is_refused(tmp_path, content):
    torch.save(content, path := tmp_path / "weights.pt")
    with pytest.raises(stoker.ConfigError, match="holds no state dict"):
        pretrained.read(str(path), {})


def test_a_mistyped_name_lists_the_choices():
    with pytest.raises(stoker.ConfigError, match="takes imagenet, a state dict's file or null"):
        pretrained.read("imagnet", {"imagenet": "resnet50"})


def test_imagenet_is_the_first_release_and_a_damaged_download_is_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (downloads := tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    for release in torchvision.models.ResNet50_Weights:  # all count as downloaded already
        torch.save({release.name: torch.ones(1)}, downloads / release.url.rpartition("/")[2])
    assert list(pretrained.read("imagenet", {"imagenet": "resnet50"})) == ["IMAGENET1K_V1"]
    for file in downloads.iterdir():
        file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(stoker.ConfigError, match="damaged"):
        pretrained.read("imagenet", {"imagenet": "resnet50"})


def test_a_head_for_other_classes_starts_afresh():
    model, state = network(3, 4), network(9, 4).state_dict()
    head = model[0].weight.clone()
    pretrained.load(model, state, ("0.",), "model.depth")
    assert torch.equal(model[0].weight, head) and torch.equal(model[1].weight, state["1.weight"])


@pytest.mark.parametrize(
    ("widths", "reason"),
    [
        ([3], "1.weight is absent in"),
        ([3, 5], r"1.weight is \[5, 2\] in"),
        ([3, 4, 4], "2.weight .* absent in the model"),
    ],
)
def test_a_shallower_wider_or_deeper_network_is_refused(widths, reason):
    with pytest.raises(stoker.ConfigError, match=f"does not fit model.depth: {reason}"):
        pretrained.load(network(3, 4), network(*widths).state_dict(), ("0.",), "model.depth")
