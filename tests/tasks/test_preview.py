import csv
import json
import re
import shlex

import numpy as np
import PIL.Image
import pytest
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from torchvision.transforms import v2

import stoker
from stoker.config import composition
from stoker.engine.sampler import Job
from stoker.tasks.preview import sheet
from stoker.tasks.preview.colors import as_bytes
from stoker.tasks.preview.task import Preview
from stoker.tasks.preview.tracing import trace
from tests import toy
from tests.batches import assert_identical
from tests.commands import REPOSITORY, SHORT_RUN

pytestmark = pytest.mark.usefixtures("without_workers")

AWKWARD = "$5 and $\\frac{ _x^ \udcff 猫"
PIXELS = np.random.default_rng(0).integers(20, 230, (4, 3, 24, 32), np.uint8)

RECORDING = """
import json, os
from tests.toy import ToyModel

class Recording(ToyModel):
    def loss(self, batch):
        with open(os.environ["SEEN"], "a") as file:
            print(json.dumps([self.current_epoch, batch["index"].tolist(), batch["x"].min().item()]), file=file)
        return super().loss(batch) * 0 + batch["index"].sum()
"""


class Scenes(stoker.Source):
    def __len__(self):
        return len(PIXELS)

    def __getitem__(self, index):
        labels = np.repeat(np.array([0, 1, 1, 255], np.uint8), 6)[:, None].repeat(32, 1)
        return {"image": stoker.Image(PIXELS[index]), "label": stoker.Mask(labels), "note": AWKWARD}

    def name(self, index):
        return AWKWARD


class One(stoker.Source):
    def __init__(self, **sample):
        self.sample = sample

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.sample


class Given(stoker.DataModule):
    def __init__(self, source, steps=(), **options):
        super().__init__(".", transforms={"train": steps}, batch_size=4, order="file", num_workers=0, **options)
        self.given = source

    def open(self, split):
        return self.given

    def describe(self):
        return {"classes": ["_sky", "$x^$"]}


@pytest.fixture
def preview(tmp_path, monkeypatch):
    """Runs the task in this process, and gives its result with the figures that it really saved."""
    figures, savefig = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, *a, **k: (figures.append(figure), savefig(figure, *a, **k)))

    def run_preview(*overrides, data=None, **options):
        figures.clear()
        run = stoker.Run(composition.compose(list(overrides or ["dataset=siftflow"])), tmp_path)
        if data is not None:
            run.data = data
        Preview(**options)(run)
        assert PIL.Image.open(tmp_path / "preview.png").width > 300
        return run, list(figures)

    return run_preview


def texts(figures):
    return "\n".join(text.get_text() for figure in figures for text in figure.findobj(Text)).replace("\xa0", " ")


def pictures(figures):
    return [np.asarray(image.get_array()) for figure in figures for axes in figure.axes for image in axes.images]


def shown(steps, row=1):
    """The bytes that are drawn for a row, as [3,H,W], and whether their colours are known."""
    fetcher = Given(Scenes(), steps).fetcher("train")
    snapshot = trace(fetcher, Job(0, (0, 1, 2, 3)), [row])[1][row][-1]
    colors = snapshot.colors["image"]
    return as_bytes(snapshot.sample["image"].permute(1, 2, 0).numpy(), colors).transpose(2, 0, 1), colors is not None


def on_floats(change):
    def step(sample):
        return {**sample, "image": change(sample["image"].float())}

    return step


@pytest.mark.parametrize(
    "steps",
    [
        {"normalize": {"mean": [120, 110, 100], "std": [50, 60, 70], "order": "bgr"}},
        {"batch_standardize": {}},
        [on_floats(lambda x: x), on_floats(lambda x: x / 255)],
        [v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.1])],
    ],
)
def test_any_normalisation_is_undone(steps):
    drawn, known = shown(steps)
    assert known
    np.testing.assert_array_equal(drawn, PIXELS[1])


def test_what_is_not_normalisation_stays_in_view():
    darker, _ = shown([on_floats(lambda x: x / 255), on_floats(lambda x: x / 2)])
    assert np.abs(darker - PIXELS[1] / 2).max() <= 0.51

    def mix(batch):
        return {**batch, "image": (batch["image"] + batch["image"].roll(1, 0)) / 2}

    mixing = type("Mixing", (stoker.Transform,), {"stage": "device", "__call__": lambda _, batch, rng: mix(batch)})
    mixed, _ = shown({"normalize": {"mean": 100, "std": 50, "order": "bgr"}, "mix": mixing()})
    assert np.abs(mixed - PIXELS[:2].mean(0)).max() <= 0.51
    assert not shown([on_floats(torch.log)])[1]
    assert not shown([on_floats(torch.log), on_floats(torch.neg)])[1]
    assert (shown([on_floats(lambda x: x * torch.nan)])[0].transpose(1, 2, 0) == (255, 0, 255)).all()


def test_nan_is_marked_and_named(preview):
    _, figures = preview(data=Given(Scenes(), [on_floats(lambda x: x), on_floats(lambda x: x / (x > 100))]), count=1)
    assert "image HAS NaN OR INFINITY" in texts(figures)
    np.testing.assert_array_equal((pictures(figures)[0] == (255, 0, 255)).all(-1), (PIXELS[0] <= 100).any(0))


def test_masks_have_a_legend_and_users_text_stays_text(preview):
    _, figures = preview(data=Given(Scenes(), {"normalize": {"mean": 128}}), count=1)
    image, overlay = pictures(figures)
    np.testing.assert_array_equal(image, PIXELS[0].transpose(1, 2, 0))
    (legend,) = [axes.get_legend() for axes in figures[0].axes if axes.get_legend()]
    assert [text.get_text().strip() for text in legend.get_texts()] == ["$x^$ 50%", "_sky 25%", "void 25%"]
    for patch, row in zip(legend.get_patches(), (12, 2, 21), strict=True):
        expected = 0.6 * 255 * np.array(patch.get_facecolor()[:3]) + 0.4 * PIXELS[0, :, row, 5].mean()
        np.testing.assert_allclose(overlay[row, 5], expected, atol=1)
    assert "Sample 0 ($5 and $\\frac{ _x^" in texts(figures)


def test_a_large_picture_is_shrunk_and_its_boxes_stay_in_place(preview):
    pixels = np.zeros((3, 300, 1024), np.uint8)
    pixels[0, 100:200, 600:800] = 255
    boxes = stoker.Boxes(np.array([[600, 100, 800, 200]], np.float32), (300, 1024))
    _, figures = preview(data=Given(One(image=stoker.Image(pixels), boxes=boxes)))
    (axes,) = (axes for axes in figures[0].axes if axes.images)
    np.testing.assert_array_equal(pictures(figures)[0], pixels[:, ::2, ::2].transpose(1, 2, 0))
    assert list(axes.images[0].get_extent()) == [0, 1024, 300, 0]
    assert axes.patches[0].get_bbox().extents.tolist() == [600, 100, 800, 200]


def test_grey_pictures_depths_of_another_size_and_empty_arrays_are_shown(preview):
    depths = stoker.Mask(np.array([[0.5, 1.5, np.nan, 5.1]], np.float32))
    sample = One(image=stoker.Image(PIXELS[0, :1]), depth=depths, points=np.zeros((0, 2)), label="cat")
    _, figures = preview(data=Given(sample))
    grey, _, stretched = pictures(figures)
    np.testing.assert_array_equal(grey, PIXELS[0, 0, ..., None].repeat(3, -1))
    assert stretched[0].tolist() == [[25] * 3, [75] * 3, [255, 0, 255], [255] * 3]
    for phrase in ("no picture of the size of depth", "depth\ncontrast stretched", "label: cat", "[1,0,2]"):
        assert phrase in texts(figures)


@pytest.mark.parametrize("dataset", ["detection", "sequential", "siftflow", "ucf101", "visdial"])
def test_watching_the_steps_changes_no_batch(dataset):
    data = stoker.load(dataset, "loader.num_workers=0")
    batch, rows = trace(data.fetcher("train"), Job(3, (5, 2)), [1])
    assert_identical(batch, data.batch("train", [5, 2], epoch=3))
    assert [snapshot.step for snapshot in rows[1]] == [None, *data.pipeline("train").steps]
    assert {int(snapshot.sample["index"]) for snapshot in rows[1]} == {2}


@pytest.mark.full("takes several seconds")
def test_each_clip_is_a_strip_of_numbered_frames(preview):
    clips = "dataset.transforms.eval.clip.count=2"
    run, figures = preview("dataset=ucf101", clips, "loader.batch_size=1", split="val", count=1)
    batch, places = run.data.batch("val", [0]), [0, 4, 9, 13, 18, 22, 27, 31]
    assert re.findall(r"frame (\d+)", texts(figures)) == [
        str(n) for n in batch["frames"][0, :, places].ravel().tolist()
    ]
    normalize = run.config["dataset"]["transforms"]["eval"]["normalize"]
    last = batch["video"][0, 1, :, -1].permute(1, 2, 0).numpy() * normalize["std"] + normalize["mean"]
    np.testing.assert_allclose(pictures(figures)[-1], last, atol=0.01)
    assert run.data.info.classes[batch["label"].item()] in texts(figures)


def test_every_view_of_a_padded_batch_has_its_boxes_and_objects(preview):
    scales = "dataset.transforms.train.random_scale.scales=[[60,80],[90,120]]"
    views = "dataset.transforms.train.views.mirror=true"
    run, figures = preview("dataset=detection", scales, views, "loader.batch_size=4", samples=[0, 1, 2, 3])
    batch = run.data.batch("train", range(4))
    assert len(batch["views"][0]["size"].unique(dim=0)) > 1
    drawn = iter(axes for axes in figures[0].axes if axes.images)
    for row in range(4):
        for view in batch["views"]:
            boxes = [patch for patch in next(drawn).patches if isinstance(patch, Rectangle)]
            corners = torch.tensor([box.get_bbox().extents.tolist() for box in boxes])
            assert torch.cdist(corners[:10], view["rois"][row], p=1).amin(1).max() < 0.01
            height, width = view["size"][row].tolist()
            truth = batch["gt_boxes"][row, 0] * torch.tensor([width, height] * 2) / batch["size"][row].flip(0).repeat(2)
            if view["flipped"][row]:
                truth[[0, 2]] = width - truth[[2, 0]]
            torch.testing.assert_close(corners[10], truth, atol=0.01, rtol=0)


def test_objects_are_left_out_of_a_cropped_view(preview):
    _, figures = preview("dataset=detection", "+dataset.transforms.train.random_crop={size:64}", count=1)
    assert max(len(axes.patches) for axes in figures[0].axes) <= 10


def test_each_step_s_card_says_what_that_step_changed(preview):
    steps = {"center_crop": {"size": 16}, "normalize": {"mean": 128}}
    _, figures = preview(data=Given(Scenes(), steps), each_step=True, samples=2)
    assert "After center_crop\nsample step · image [3,16,16] · label [16,16]\n" in texts(figures)
    assert "After normalize\ndevice step\n" in texts(figures)
    whole, cropped, normalised = (picture.transpose(2, 0, 1) for picture in pictures(figures)[::2])
    np.testing.assert_array_equal(whole, PIXELS[2])
    np.testing.assert_array_equal([cropped, normalised], [PIXELS[2, :, 4:20, 8:24]] * 2)


def test_a_sequence_shows_its_values_and_its_padding(preview):
    run, figures = preview("dataset=sequential", "dataset.transforms.train.pad.length=50", samples=[7])
    batch = run.data.batch("train", [7])
    np.testing.assert_array_equal(pictures(figures)[0], batch["data"][0].flatten(1).T)
    (hatched,) = next(axes for axes in figures[0].axes if axes.images).patches
    assert (hatched.get_hatch(), hatched.get_x(), hatched.get_width()) == ("///", -0.5, 50 - batch["length"].item())


@pytest.mark.full("takes several seconds")
@pytest.mark.parametrize("decoder", ["disc", "gen"])
def test_a_dialog_shows_its_history_and_true_answers(preview, decoder):
    options = f"dataset.decoder={decoder}", "dataset.history=previous"
    run, figures = preview("dataset=visdial", *options, split="val", samples=[1])
    stored, vocabulary = run.data.source("val")[1], run.data.info.vocabulary

    def words(tokens):
        return " ".join(vocabulary[token] for token in tokens.tolist() if token)

    question, answer = words(stored["question"][2]), words(stored["answer"][2])
    assert f"Q: {question}\n    A: {answer} <END>  (true option: {stored['answer_ind'][2]})" in texts(figures)
    assert f"tokens: {question} {answer}\n" in texts(figures)
    assert f"tokens: {words(stored['caption'])}\n" in texts(figures)


@pytest.mark.full("takes several seconds")
def test_a_long_preview_goes_on_in_more_files(preview, tmp_path, monkeypatch):
    class Tall(toy.Numbers):
        def preview(self, sample, info, panel):
            panel("", 9, 2).set_axis_off()

    monkeypatch.setattr(sheet, "_FULL_HEIGHT", 5)
    run, figures = preview(data=Given(Tall(6), val_fraction=0.2))
    assert run.result["preview"]["files"] == ["preview.png", "preview_2.png", "preview_3.png"]
    assert re.findall(r"Sample (\d)", texts(figures)) == list("01234")
    assert (tmp_path / "preview_3.png").exists()


@pytest.mark.full("runs whole commands")
def test_a_logged_step_gives_the_batches_that_training_saw(cli, tmp_path):
    (tmp_path / "recording.py").write_text(RECORDING)
    settings = ("trainer.accumulate_grad_batches=2", "trainer.limit_train_batches=3", "trainer.log_every_n_steps=1")
    bad = ("dataset.bad=[1,8,15]", "loader.on_error=skip", "loader.max_bad_fraction=0.5")
    model = ("plugins=[tests.toy,recording.py]", "model._target_=recording.Recording")
    run = cli(*toy.ARGUMENTS, *settings, *bad, *model, environment={"SEEN": str(tmp_path / "seen")})
    seen = [json.loads(line) for line in (tmp_path / "seen").read_text().splitlines()]
    (log,) = run.folder.glob("logs/metrics.csv")
    losses = {int(row["step"]): row["train/loss"] for row in csv.DictReader(log.open()) if row["train/loss"]}
    resumed = f"resume={run.folder}"
    before = sorted(run.folder.rglob("*"))
    for step, expected in ((3, seen[5:6]), (4, seen[6:8])):
        shown = cli(resumed, "trust=true", "task=preview", f"task.global_step={step}", "task.count=1")
        batches = shown.result["preview"]["batches"]
        assert [[batch["epoch"], batch["indices"]] for batch in batches] == [entry[:2] for entry in expected]
        assert sum(batches[-1]["indices"]) == float(losses[step])
    assert sorted(run.folder.rglob("*")) == before
    assert "seed was 0 and is now 1" in cli.error(resumed, "trust=true", "task=preview", "task.step=0", "seed=1")


@pytest.mark.full("runs several commands")
def test_every_rank_s_batch_is_drawn_without_the_devices(cli, tmp_path):
    (tmp_path / "recording.py").write_text(RECORDING)
    model = ("plugins=[tests.toy,recording.py]", "model._target_=recording.Recording")
    run = cli(*toy.ARGUMENTS, *model, "trainer.devices=2", environment={"SEEN": str(tmp_path / "seen")})
    seen = [json.loads(line)[:2] for line in (tmp_path / "seen").read_text().splitlines()]
    last = sorted(indices for epoch, indices in seen if epoch == 2 and len(indices) == 5)
    for devices in ("trainer.devices=[3,5]", "trainer.devices='3,5'", "trainer.devices=auto"):
        where = (
            f"resume={run.folder}",
            "trust=true",
            "task=preview",
            "task.epoch=2",
            "task.step=1",
            "trainer.accelerator=gpu",
        )
        result = cli(*where, devices).result
        assert sorted(batch["indices"] for batch in result["preview"]["batches"]) == last
        assert result["samples"] == {"train": 10}


@pytest.mark.full("runs several commands")
@pytest.mark.parametrize(("data", "count"), [((), 4), (("+dataset.root=new", "dataset.size=6"), 6)], ids=["own", "new"])
def test_a_checkpoint_s_val_split_has_the_samples_that_are_scored(cli, trained, tmp_path, data, count):
    (tmp_path / "new").mkdir()
    run = trained(*toy.ARGUMENTS, "dataset.splits=[train]", "+dataset.val_fraction=0.2", *SHORT_RUN)
    val = *toy.ARGUMENTS, f"ckpt={run.folder}/checkpoints/last.ckpt", *data, "task.split=val"
    assert cli(*val, "task=preview").result["samples"] == cli(*val, "task=test").result["samples"] == {"val": count}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("task.step=4", "has steps 0 to 3. For a step as the training logs count it, use task.global_step"),
        ("task.samples=[22]", "the train split has 0 to 21"),
        ("task.epoch=1 task.global_step=3", "give either it, or epoch and step"),
        ("task.split=test task.global_step=3", "choose its batch with step alone"),
        ("task.split=test task.step=0 task.samples=9", "that step has none of task.samples=[9]"),
        ("task.samples=2 dataset.bad=[2]", "number2.dat"),
        pytest.param("trainer.limit_train_batches=0", "has no batch", marks=pytest.mark.full("runs a whole command")),
    ],
)
def test_a_wrong_choice_is_explained(cli, options, message):
    assert message in cli.error(*toy.ARGUMENTS, "task=preview", *options.split())


@pytest.mark.full("runs whole commands")
def test_the_page_s_commands_and_sample_run(cli, preview):
    page = (REPOSITORY / "docs/reference/tasks.md").read_text().partition("## Preview")[2].partition("## Bench")[0]
    for line in re.findall(r"^stoker (.*)", page, re.MULTILINE):
        is_preview = "task=preview" in line
        run = cli(*shlex.split(line), "task.count=1" if is_preview else "trainer.limit_val_batches=1")
        assert (run.folder / "preview.png").exists() == is_preview
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    _, figures = preview(data=Given(names["Tones"]()), samples=2)
    (line,) = (line for axes in figures[0].axes for line in axes.lines)
    np.testing.assert_array_equal(line.get_ydata(), names["Tones"]()[2]["wave"])
