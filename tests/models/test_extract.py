import shutil
import signal

import h5py
import numpy as np
import PIL.Image
import pytest
import timm
import torch

import stoker
from stoker.models.extract.files import image_ids, write
from stoker.models.extract.parts import Parts
from tests.videos import write_video

pytestmark = pytest.mark.usefixtures("without_workers")

TINY = "test_resnet.r160_in1k"
SMALL_IMAGES = "dataset=images", "dataset.transforms.train.random_resized_crop.size=32", "loader.batch_size=2"
SHORT_CLIPS = "dataset.transforms.train.clip.length=3", f"model.backbone={TINY}"

DYING = """
import os, signal, stoker

@stoker.register("die")
class Die(stoker.Transform):
    stage = "device"

    def __call__(self, batch, rng):
        with open(os.environ["SEEN"], "a") as file:
            print(*batch["index"].tolist(), file=file)
        if int(os.environ.get("DIE_AT", -1)) in batch["index"]:
            os.kill(os.getpid(), signal.SIGKILL)
        return batch
"""


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return timm.create_model(TINY, num_classes=0).eval().requires_grad_(False)


@pytest.fixture
def extract(network, tmp_path):
    torch.save(network.state_dict(), tmp_path / "w.pth")
    return "task=extract", f"model.backbone={TINY}", f"model.weights={tmp_path / 'w.pth'}", "loader.num_workers=0"


def photographs(folder, numbers):
    folder.mkdir(parents=True)
    for number in numbers:
        pixels = np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)
        PIL.Image.fromarray(pixels).save(folder / f"COCO_val2014_{number:012}.png")
    return folder


def read(path):
    with h5py.File(path) as file:
        return {name: field[:] for name, field in file.items()}


@pytest.mark.full("runs whole commands")
def test_videos_become_a_root_for_sequential(cli, extract, network, tmp_path):
    run = cli("dataset=ucf101", SHORT_CLIPS[0], *extract, "task.out=features")
    videos = stoker.load("ucf101", *SHORT_CLIPS)
    sequences = stoker.load("sequential", f"dataset.root={tmp_path / 'features'}")
    assert {path.name for path in (tmp_path / "features").iterdir()} == {"train.h5", "test.h5"}
    for split in ("train", "test"):
        count = len(videos.source(split))
        assert run.result["samples"][split] == len(sequences.source(split)) == count
        assert f"{split}: {count} of {count} samples are done" in run.output
        plain = stoker.Loader(videos.source(split), videos.pipeline("val"), batch_sampler=[[0, count - 1]])
        (clips,), features = plain, sequences.batch(split, [0, count - 1])
        expected = torch.stack([network(clip.transpose(0, 1)) for clip in clips["video"]])
        torch.testing.assert_close(features["data"], expected, rtol=1e-3, atol=1e-5)
        assert features["labels"][..., 0].equal(clips["label"][:, None].expand(2, 3))


@pytest.mark.full("runs whole commands")
def test_whole_videos_without_labels_keep_their_lengths(cli, extract, tmp_path):
    source = stoker.load("ucf101").source("test")
    (tmp_path / "new").mkdir()
    shutil.copy(source.file(0), tmp_path / "new")
    run = cli("dataset=ucf101", "dataset.root=new", "~dataset.transforms.eval.clip", *extract, "task.out=features")
    written = read(tmp_path / "features/test.h5")
    assert written["frames"].tolist() == list(range(source[0]["video"].length))
    assert "labels" not in written and "will have no labels" in run.output


@pytest.mark.full("runs whole commands")
def test_features_of_proxies_are_not_taken_for_exact_ones(cli, extract, tmp_path):
    (tmp_path / "new").mkdir()
    shutil.copy(stoker.load("ucf101").source("test").file(0), tmp_path / "new")
    command = "dataset=ucf101", "dataset.root=new", SHORT_CLIPS[0], *extract, "task.out=features"
    cli(*command, "dataset.cache=proxy")
    assert "choose another task.out" in cli.error(*command)


@pytest.mark.full("runs whole commands")
def test_a_plain_folder_of_images_becomes_features_for_visdial(cli, extract, network, tmp_path):
    demo = stoker.load("visdial")
    dialogs = demo.batch("val", range(3))["image_id"].tolist()
    ids = {int(demo.source(split)[row]["image_id"]) for split in ("val",) for row in range(len(demo.source(split)))}
    images = photographs(tmp_path / "coco", ids)
    cli(*SMALL_IMAGES, "dataset.transforms.eval.resize.size=32", f"dataset.root={images}", *extract, "task.out=coco.h5")
    data = stoker.load("visdial", f"dataset.features={tmp_path / 'coco.h5'}", "dataset.normalize_features=false")
    files = [np.array(PIL.Image.open(images / f"COCO_val2014_{number:012}.png")) for number in dialogs]
    config = network.pretrained_cfg
    pixels = (torch.tensor(np.stack(files)) / 255 - torch.tensor(config["mean"])) / torch.tensor(config["std"])
    expected = network(pixels.permute(0, 3, 1, 2))
    torch.testing.assert_close(data.batch("val", range(3))["img_feat"], expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("names", [["a/1.png", "b/01.png"], ["7.png", "2014/cat.png"], ["1.png", "9" * 19 + ".png"]])
def test_names_that_do_not_tell_images_apart_give_no_ids(names, caplog):
    caplog.set_level("INFO")
    assert image_ids(names) is None
    assert names[1] in caplog.text


@pytest.mark.full("starts a second rank")
def test_a_killed_run_leaves_no_file_and_goes_on_with_two_ranks(cli, extract, tmp_path):
    (tmp_path / "dying.py").write_text(DYING)
    images, seen = photographs(tmp_path / "coco", range(9)), tmp_path / "seen"
    command = *SMALL_IMAGES, f"dataset.root={images}", *extract, "task.maps=true"
    cli(*command, "task.out=unbroken")
    command += "plugins=[dying.py]", "+dataset.transforms.eval.die={}", "task.out=out"
    killed = cli.start(*command, environment={"SEEN": str(seen), "DIE_AT": "6"})
    assert killed.wait() == -signal.SIGKILL
    assert not list((tmp_path / "out").rglob("*.h5"))

    seen.unlink()
    run = cli(f"resume={killed.folder}", "task=extract", "task.out=out", "task.maps=true", "trainer.devices=2",
              "plugins=[dying.py]", environment={"SEEN": str(seen)})  # fmt: skip
    assert sorted(map(int, seen.read_text().split())) == [4, 5, 6, 7, 8]  # Lightning reads a batch ahead
    assert run.result["samples"] == {"test": 9}
    np.testing.assert_equal(read(tmp_path / "out/data_img.h5"), read(tmp_path / "unbroken/data_img.h5"))
    assert read(tmp_path / "out/data_img.h5")["features"].ndim == 4
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["data_img.h5"]

    assert "Nothing was left to do" in cli(*command).output
    assert "choose another task.out" in cli.error(*command, "dataset.transforms.train.normalize.mean=9")


@pytest.mark.full("runs three commands")
def test_bad_images_are_left_out_on_request_and_a_full_disk_leaves_no_file(cli, extract, tmp_path):
    images = photographs(tmp_path / "coco", range(200))
    bad = [images / f"COCO_val2014_{number:012}.png" for number in (1, 4, 5)]
    for file in bad:
        file.write_text("<html>")
    command = *SMALL_IMAGES, f"dataset.root={images}", *extract, "task.out=out.h5"
    assert bad[0].name in cli.error(*command)
    command += "loader.on_error=skip", "loader.max_bad_fraction=0.1"
    assert "Cannot write" in cli.error(*command, environment={"TEST_FILE_SIZE_LIMIT": "30000"})
    assert not (tmp_path / "out.h5").exists()
    assert [skip["file"] for skip in cli(*command).result["skipped"]] == list(map(str, bad))
    assert read(tmp_path / "out.h5")["image_id"].tolist() == [0, 2, 3, *range(6, 200)]


@pytest.mark.full("runs whole commands")
def test_a_bad_first_video_is_left_out_on_request(cli, extract, tmp_path):
    write_video(tmp_path / "new/b.avi", 4)
    (tmp_path / "new/a.avi").write_text("<html>")
    command = "dataset=ucf101", "dataset.root=new", SHORT_CLIPS[0], *extract, "task.out=features"
    assert "a.avi" in cli.error(*command)
    cli(*command, "loader.on_error=skip", "loader.max_bad_fraction=0.5")
    assert read(tmp_path / "features/test.h5")["seq_number"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("sides", "damage", "message"),
    [
        ([2, 3], lambda file: None, r"shapes \(2,\) and \(3,\)"),
        ([2, 2], lambda file: file.unlink(), "lacks some of the features"),
        ([2, 2], lambda file: file.write_bytes(file.read_bytes()[:-4]), "was damaged"),
    ],
)
def test_parts_that_differ_are_not_joined_and_lost_ones_are_made_again(tmp_path, sides, damage, message):
    parts = Parts("test", sides, 1, tmp_path)
    for index, side in enumerate(sides):
        parts.save({"index": torch.tensor([index]), "features": torch.ones(1, side)})
    damage(max(tmp_path.iterdir()))
    with pytest.raises(stoker.StokerError, match=message):
        write(tmp_path / "out.h5", "key", [parts], False, stoker.Info(), 2)
    assert parts.missing() == ([] if sides[0] != sides[1] else [range(1, 2)])


@pytest.mark.full("runs four commands")
def test_a_trained_run_gives_the_features_of_its_own_backbone(cli, extract, tmp_path):
    trained = cli(*SMALL_IMAGES, *extract[1:], "trainer.max_steps=1", "trainer.limit_val_batches=1")
    root = f"dataset.root={photographs(tmp_path / 'coco', range(2))}"
    tuned = cli(f"resume={trained.folder}", "task=extract", root, "task.out=tuned.h5")
    cli(f"resume={tuned.folder}", "task=extract", "task.out=again.h5")
    cli(*SMALL_IMAGES, *extract, root, "task.out=plain.h5")
    tuned, again, plain = (read(tmp_path / f"{name}.h5")["features"] for name in ("tuned", "again", "plain"))
    assert np.array_equal(tuned, again) and not np.array_equal(tuned, plain)


@pytest.mark.full("runs whole commands")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dataset=ucf101", f"model.backbone={TINY}"], "needs task.out=DIR"),
        (["dataset=visdial", "task.out=out"], "model.backbone=resnet18"),
        (["dataset=images", "dataset.root=absent", f"model.backbone={TINY}", "model.weights=null", "task.out=out"],
         "absent does not exist"),
    ],
)  # fmt: skip
def test_mistakes_get_a_message(cli, arguments, message):
    assert message in cli.error("task=extract", *arguments)
