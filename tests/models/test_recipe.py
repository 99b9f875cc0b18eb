import pytest
import pytorch_lightning as pl
import torch
from torchvision import tv_tensors

import stoker
from stoker.lightning.precision import fastest_precision
from stoker.models.images import ImageClassifier
from stoker.models.schedules import warmup_cosine
from stoker.plugins.normalize import Normalize
from stoker.plugins.recipe import MixUpCutMix, RandAugment, RandomErasing, TrivialAugment
from tests.batches import assert_identical
from tests.lightning.test_resume import assert_same_training, last

pytestmark = pytest.mark.usefixtures("without_workers")

PRESET = (
    "experiment=images_finetune",
    *("model.backbone=test_resnet.r160_in1k", "model.weights=null", "+dataset.transforms.train.rand_augment={}"),
    *("dataset.transforms.train.random_resized_crop.size=32", "loader.batch_size=8", "loader.num_workers=0"),
    *("trainer.max_epochs=3", "trainer.limit_train_batches=3", "trainer.limit_val_batches=1"),
    *("model.scheduler.warmup=0.4", "dataset.root=null"),
)


def first_batch(samples, *steps, **options):
    options = {"batch_size": len(samples), "num_workers": 0, "info": {"classes": list("abcd")}} | options
    with stoker.Loader(samples, steps, **options, seed=0) as loader:
        return next(iter(loader))


@pytest.mark.full("trains several times")
def test_a_run_with_the_whole_recipe_resumes_exactly(cli):
    unbroken = cli(*PRESET)
    run = cli(*PRESET, "trainer.max_steps=2")  # in the warm-up
    cli(f"resume={run.folder}", "trainer.max_steps=6", "loader.num_workers=2")  # at the end of an epoch
    assert_same_training(cli(f"resume={run.folder}", "trainer.max_steps=-1"), unbroken)
    saved = last(run)
    assert_identical(saved["current_model_state"], last(unbroken)["current_model_state"])
    assert not saved["state_dict"]["network.1.weight"].equal(saved["current_model_state"]["network.1.weight"])
    assert [group["initial_lr"] for group in saved["optimizer_states"][0]["param_groups"]] == pytest.approx(
        [3e-4, 3e-3]
    )
    scored = cli(f"resume={run.folder}", "task=test", "task.split=val", "ckpt=last")
    assert scored.metrics["val/loss"] == unbroken.metrics["val/loss"]


def test_the_rate_rises_and_then_falls_to_zero():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    schedule, rates = warmup_cosine(optimizer, epochs=2, steps_per_epoch=3, warmup=0.34), []
    for _ in range(7):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    assert rates == pytest.approx([1 / 3, 2 / 3, 1, 0.853553, 0.5, 0.146447, 0], abs=1e-6)


def test_a_warmup_that_is_given_in_epochs_is_refused():
    with pytest.raises(ValueError, match="warmup is a share of the run"):
        warmup_cosine(torch.optim.SGD([torch.zeros(1, requires_grad=True)]), epochs=9, warmup=1)


@pytest.mark.parametrize("steps", [[RandAugment()], [TrivialAugment()], [Normalize(), RandomErasing(p=1)]])
def test_each_video_has_its_own_draw_which_all_its_frames_share(steps):
    frame = torch.randint(256, (3, 24, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    samples = [{"video": stoker.Video(frame[:, None].repeat(1, 2, 1, 1).numpy())} for _ in range(6)]
    videos = first_batch(samples, *steps)["video"]
    assert videos.shape == (6, 3, 2, 24, 32) and videos[:, :, 0].equal(videos[:, :, 1])
    assert len(videos.unique(dim=0)) > 3
    assert first_batch(samples, *steps, batch_size=2)["video"].equal(videos[:2])


@pytest.mark.parametrize("options", [{"mixup": 0}, {"mixup": 2, "cutmix": 0}, {"p": 0}])
@pytest.mark.parametrize(("kind", "shape"), [(tv_tensors.Image, (3, 16, 16)), (tv_tensors.Video, (2, 3, 16, 16))])
def test_a_soft_label_is_each_class_s_share_of_the_pixels(options, kind, shape):
    samples = [{"x": kind(torch.full(shape, 60 * label, dtype=torch.uint8)), "label": label} for label in range(4)]
    batch = first_batch(samples, Normalize(), MixUpCutMix(**options))
    torch.testing.assert_close(batch["x"].flatten(1).mean(1), batch["label"] @ torch.arange(4.0) * 60)
    torch.testing.assert_close(batch["label"].sum(1), torch.ones(4))
    assert batch["label"].equal(torch.eye(4)) == ("p" in options)


@pytest.mark.parametrize(("options", "message"), [({"info": {}}, "needs the classes"), ({}, "after normalize")])
def test_mixing_needs_classes_and_floats(options, message):
    samples = [{"image": stoker.Image(torch.zeros(3, 4, 4, dtype=torch.uint8)), "label": 0}] * 2
    with pytest.raises(stoker.ConfigError, match=message):
        first_batch(samples, MixUpCutMix(), **options)


@pytest.mark.parametrize("step", ["random_erasing", "mixup_cutmix"])
def test_masks_are_never_left_behind(step):
    with pytest.raises(stoker.ConfigError, match="'label' would not follow"):
        stoker.load("siftflow", f"+dataset.transforms.train.{step}={{}}", "loader.num_workers=0").batch("train", [0])


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_activations_are_channels_last_in_mixed_precision_alone(precision):
    data = stoker.load("images", "dataset.transforms.train.random_resized_crop.size=32", "loader.num_workers=0")
    model, layouts = ImageClassifier(data.info), []
    model.network[1].register_forward_hook(lambda _, __, output: layouts.append(output.stride(1) == 1))
    quiet = {"logger": False, "enable_progress_bar": False}
    pl.Trainer(accelerator="cpu", precision=precision, limit_val_batches=1, **quiet).validate(
        model, data, verbose=False
    )
    assert layouts == [precision == "bf16-mixed"]


@pytest.mark.parametrize(("features", "expected"), [({"avx2": True}, "32-true"), ({"amx_bf16": True}, "bf16-mixed")])
def test_auto_precision_is_mixed_only_with_instructions_for_it(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    assert fastest_precision(torch.device("cpu")) == expected
