import socket
import subprocess
import sys

import huggingface_hub
import numpy as np
import PIL.Image
import pytest
import pytorch_lightning as pl
import safetensors.torch
import timm
import torch

import stoker
from stoker.models import siftflow, ucf101
from stoker.models.backbone import Backbone
from stoker.models.images import ImageClassifier

pytestmark = pytest.mark.usefixtures("without_workers")

INFO = stoker.Info(classes=list("abc"), class_frequencies=[0.5, 0.3, 0.2])
TINY, TINY_VIT, REAL = "test_resnet.r160_in1k", "test_vit.r160_in1k", "resnet18.a1_in1k"
BRIEF = "trainer.limit_train_batches=2", "trainer.limit_val_batches=1", "loader.batch_size=2", "trainer.max_epochs=1"

MODELS = {
    "images": (ImageClassifier, {"image": torch.rand(2, 3, 45, 70), "label": torch.tensor([0, 2])}),
    "ucf101": (ucf101.Small, {"video": torch.rand(2, 3, 2, 45, 70), "label": torch.tensor([0, 2])}),
    "siftflow": (siftflow.Small, {"image": torch.rand(2, 3, 45, 70), "label": torch.ones(2, 45, 70).long()}),
}


@pytest.fixture
def closed_hub(tmp_path):
    """The environment of a machine that has downloaded nothing, and whose hub refuses every connection."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path / "hub")}


@pytest.fixture
def real_weights():
    if not (file := huggingface_hub.try_to_load_from_cache(f"timm/{REAL}", "model.safetensors")):
        pytest.skip(f"needs a download: hf download timm/{REAL} model.safetensors")
    return file


def state_of(run, name="last"):
    return stoker.read_weights(run.folder / f"checkpoints/{name}.ckpt")["state_dict"]


@pytest.mark.parametrize("backbone", [TINY, TINY_VIT])
@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("dataset", MODELS)
def test_freezing_keeps_every_weight_and_statistic_of_the_backbone(dataset, freeze, backbone):
    kind, batch = MODELS[dataset]
    model = kind(INFO, backbone=backbone, weights=None, freeze=freeze).train()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    optimizer = model.configure_optimizers()
    model.loss(batch).backward()
    optimizer.step()
    changed = {name.partition(".")[0] for name, value in model.state_dict().items() if not value.equal(before[name])}
    assert changed == ({"network"} if freeze else {"network", "backbone"})
    assert [name for name, weight in model.named_parameters() if weight.requires_grad and weight.grad is None] == []
    assert len(model.eval().evaluate(batch)["loss"]) == 2


def test_the_backbone_learns_at_its_share_of_the_rate():
    optimizer = {"_target_": "torch.optim.SGD", "lr": 0.5}
    model = ImageClassifier(INFO, backbone=TINY, weights=None, backbone_lr_factor=0.1, optimizer=optimizer)
    rates = {group["lr"]: set(group["params"]) for group in model.configure_optimizers().param_groups}
    assert rates == {0.05: set(model.backbone.parameters()), 0.5: set(model.network.parameters())}


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("dataset", MODELS)
def test_normalisation_follows_the_weights_unless_it_is_set(dataset):
    def normalizing(*overrides):
        data = stoker.load(dataset, f"model.backbone={TINY_VIT}", *overrides)
        steps = (dict(data.pipeline(split).steps)["normalize"] for split in ("train", "val"))
        return {(step.mean, step.std) for step in steps}

    half = (127.5,) * 3
    assert normalizing() == {(half, half)}
    assert normalizing("dataset.transforms.train.normalize.mean=[1,2,3]") == {((1, 2, 3), half)}


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize(
    ("overrides", "side"), [((), 160), (["dataset.transforms.train.random_resized_crop.size=48"], 48)]
)
def test_the_size_of_images_follows_the_weights_unless_it_is_set(overrides, side):
    data = stoker.load("images", f"model.backbone={TINY}", *overrides)
    assert {data.batch(split, [0])["image"].shape for split in ("train", "val")} == {(1, 3, side, side)}


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("name", [TINY, TINY_VIT, "convnext_tiny.fb_in1k", "convnext_tiny.fb_in22k_ft_in1k_384"])
def test_evaluation_crops_and_resizes_as_timm_does(name, tmp_path):
    rng = np.random.default_rng(0)
    for label in "ab":
        (tmp_path / "train" / label).mkdir(parents=True)
        for number in range(2):
            picture = PIL.Image.fromarray(rng.integers(256, size=(200, 200, 3), dtype=np.uint8))
            picture.resize((500, 500 if "384" not in name else 450)).save(tmp_path / f"train/{label}/{number}.png")
    data = stoker.load("images", f"dataset.root={tmp_path}", f"model.backbone={name}", "loader.num_workers=0")
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
    expected = timm.data.create_transform(**config)(PIL.Image.open(data.source("val").file(0)))
    assert (data.batch("val", [0])["image"][0] - expected).abs().mean() * config["std"][0] * 255 < 0.5
    assert dict(data.pipeline("train").steps)["random_resized_crop"].interpolation == config["interpolation"]


def test_weights_that_timm_evaluates_within_a_border_need_a_size_to_resize_to():
    name = next(name for name in timm.list_pretrained() if timm.get_pretrained_cfg(name).crop_mode == "border")
    with pytest.raises(stoker.ConfigError, match=r"border.*dataset\.transforms\.eval\.resize\.size"):
        stoker.load("images", f"model.backbone={name}")
    side = timm.get_pretrained_cfg(name).input_size[1]
    data = stoker.load("images", f"model.backbone={name}", f"dataset.transforms.eval.resize.size={side}")
    assert data.batch("val", [0])["image"].shape == (1, 3, side, side)


@pytest.mark.full("runs whole commands")
def test_a_run_that_was_saved_without_the_backbone_s_crop_keeps_its_steps(cli):
    steps = "dataset.transforms.eval.resize.size=160", "~dataset.transforms.eval.resize.interpolation"
    run = cli("dataset=images", f"model.backbone={TINY_VIT}", "model.weights=null", *steps, *BRIEF)
    test = "task=test", "task.split=val", "trainer.limit_val_batches=1", "loader.batch_size=2"
    tested = cli("dataset=images", f"model.backbone={TINY_VIT}", f"ckpt={run.folder}/checkpoints/last.ckpt", *test)
    assert tested.metrics["val/loss"] == run.metrics["val/loss"]


@pytest.mark.full("starts an interpreter")
def test_timm_is_imported_only_for_a_backbone():
    code = "import sys, stoker.models.images; stoker.load('ucf101'); assert 'timm' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("typed", ["resnet18.a1_in1", "timm/resnet18.a1_in1k", "ResNet18.A1_in1k"])
def test_a_wrong_name_suggests_near_ones(typed):
    with pytest.raises(stoker.ConfigError, match=rf"^model.backbone: timm has no .* Did you mean {REAL}"):
        stoker.load("ucf101", f"model.backbone={typed}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": True}, "model.freeze needs a backbone"),
        ({"weights": "mine.pth"}, "model.weights needs a backbone"),
        ({"backbone": TINY, "keep_features": True}, "needs model.freeze=true"),
        ({"backbone": TINY, "weights": "absent.pth"}, "there is no file absent.pth"),
        ({"backbone": "coatnet_0_224.untrained"}, "has no published weights"),
    ],
)
def test_options_that_would_do_nothing_are_refused(options, message):
    with pytest.raises(stoker.ConfigError, match=message):
        ImageClassifier(INFO, **options)


@pytest.mark.parametrize(("name", "save"), [("w.pth", torch.save), ("w.safetensors", safetensors.torch.save_file)])
def test_a_local_file_is_loaded_whole_or_refused(tmp_path, name, save):
    state, file = timm.create_model(TINY).state_dict(), str(tmp_path / name)
    save(state, file)
    assert all(value.equal(state[key]) for key, value in Backbone(TINY, file, True).network.state_dict().items())
    del state["bn1.weight"]
    save(state, file)
    with pytest.raises(stoker.ConfigError, match=r"does not fit model\.backbone=.*bn1\.weight is absent"):
        Backbone(TINY, file, True)
    (tmp_path / name).write_text("<html>")
    with pytest.raises(stoker.ConfigError, match=name):
        Backbone(TINY, file, True)


def test_a_backbone_of_one_size_says_which():
    with torch.device("meta"), pytest.raises(stoker.ConfigError, match=r"pictures of 64x64.*made for 224x224"):
        Backbone("mixer_s32_224", None, True)(torch.rand(1, 3, 64, 64))


def test_a_failure_at_the_backbone_s_own_size_is_not_blamed_on_the_size():
    with pytest.raises(RuntimeError, match="3 channels"):
        Backbone(TINY, None, True)(torch.rand(1, 4, 160, 160))


@pytest.mark.full("runs whole commands")
def test_an_unreachable_hub_gets_a_short_message(cli, closed_hub):
    output = cli.error("dataset=siftflow", f"model.backbone={TINY}", environment=closed_hub)
    message = output.partition("Error: ")[2]
    assert "Connection refused" in message and "model.weights=PATH" in message and len(message.splitlines()) == 2


@pytest.mark.full("runs four commands")
def test_resuming_and_testing_need_neither_the_hub_nor_the_file(cli, closed_hub, tmp_path):
    torch.save(timm.create_model(TINY).state_dict(), file := tmp_path / "w.pth")
    run = cli("dataset=siftflow", f"model.backbone={TINY}", f"model.weights={file}", *BRIEF, environment=closed_hub)
    file.unlink()
    again = f"resume={run.folder}", "model.weights=pretrained"
    assert cli(*again, "trainer.max_epochs=2", environment=closed_hub).result["steps"] == 4
    assert "test/miou" in cli(*again, "task=test", environment=closed_hub).metrics
    assert "another model.freeze" in cli.error(*again, "trainer.max_epochs=3", "model.freeze=true")


class Validation:
    """Validates the demo data with kept features, and counts the images that reach the backbone."""

    def __init__(self, cache):
        self.cache = cache
        self.model = siftflow.Small(self.data().info, backbone=TINY_VIT, weights=None, freeze=True, keep_features=True)
        self.model.backbone.network.patch_embed.register_forward_hook(self.count)

    def data(self, *overrides):
        data = stoker.load("siftflow", "loader.batch_size=3", "loader.num_workers=0", "dataset.cache=false", *overrides)
        assert data.info
        data.cache = stoker.Cache(self.cache)
        return data

    def count(self, module, inputs, output):
        self.computed += len(output)

    def __call__(self, *overrides, **options):
        self.computed = 0
        trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, limit_val_batches=1, **options)
        trainer.validate(self.model, self.data(*overrides), verbose=False)
        return self.computed, self.model.scores["val/loss"]


@pytest.mark.full("takes several seconds")
def test_kept_features_are_computed_once_and_again_after_any_change(tmp_path):
    validate = Validation(tmp_path)
    computed, loss = validate()
    assert computed == 3 and validate() == (0, loss)

    first, second, _ = (file for file in tmp_path.glob("media/??/*"))
    first.write_bytes(first.read_bytes()[:-9] + b"damaged!!")
    second.unlink()
    assert validate() == (2, loss)

    assert validate("dataset.transforms.train.normalize.mean=100")[0] == 3
    assert validate(precision="bf16-mixed")[0] == 3
    validate.model.backbone.network.norm.bias.data += 1
    computed, other_loss = validate()
    assert computed == 3 and other_loss != loss

    plain = siftflow.Small(validate.model.info, backbone=TINY_VIT, weights=None, freeze=True)
    plain.load_state_dict(validate.model.state_dict())
    validate.model = plain
    assert validate()[1] == pytest.approx(other_loss, rel=1e-5)


@pytest.mark.full("takes several seconds")
def test_real_weights_give_timm_s_features_from_the_hub_s_cache_and_from_a_file(real_weights):
    images = torch.rand(1, 3, 64, 64)
    expected = timm.create_model(REAL, pretrained=True, num_classes=0).eval()(images)
    for weights in ("pretrained", real_weights):
        assert Backbone(REAL, weights, frozen=True)(images).equal(expected)


@pytest.mark.full("trains a ResNet")
def test_a_frozen_real_backbone_learns_the_demo_images_and_stays_as_published(cli, real_weights):
    small = "dataset.transforms.train.random_resized_crop.size=64", "trainer.max_epochs=3"
    run = cli("dataset=images", f"model.backbone={REAL}", "model.freeze=true", *small)
    assert run.metrics["val/top1"] >= 0.8
    trained, published = state_of(run), safetensors.torch.load_file(real_weights)
    assert all(trained[f"backbone.network.{name}"].equal(published[name]) for name in published if "fc." not in name)
