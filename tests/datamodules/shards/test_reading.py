"""What is read from tars and parquet files, and what is refused."""

import json
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stoker
from tests.commands import SHORT_RUN
from tests.datamodules.shards.files import (
    CLASSES,
    decoded,
    images,
    jpeg,
    samples_of,
    write_parquet,
    write_set,
    write_tar,
)
from tests.videos import numbers_shown, write_video

PICTURES = [jpeg(number) for number in range(4)]
FORMS = ["tar", "parquet"]


def one_shard(folder, form, name="train", pictures=PICTURES, **columns):
    """The same table in either form, without names for its numbers."""
    if form == "parquet":
        return write_parquet(folder / f"{name}.parquet", pictures, None, **columns)
    members = {}
    for n, picture in enumerate(pictures):
        members |= {f"{n}.jpg": picture} if picture else {}
        members[f"{n}.json"] = {title: cells[n] for title, cells in columns.items() if cells[n] is not None}
    return write_tar(folder / f"{name}.tar", members)


def labels_of(data, split="train"):
    return [np.asarray(label).tolist() for _, label in samples_of(data, split)]


@pytest.mark.parametrize("form", [*FORMS, "tgz"])
def test_splits_come_from_the_names_and_classes_from_the_metadata(tmp_path, form):
    written = write_set(tmp_path, form, {"train": [7, 5], "validation": [4], "test": [5]})
    (tmp_path / "samples.png").write_bytes(b"for the README")
    data = images(tmp_path)
    assert list(data.info.classes) == CLASSES
    for split, own in zip(("train", "val", "test"), written.values(), strict=True):
        assert samples_of(data, split) == decoded(own)
    assert len({data.source("train").name(n) for n in range(12)}) == 12


def test_what_the_real_libraries_write_is_read(tmp_path):
    datasets, webdataset = pytest.importorskip("datasets"), pytest.importorskip("webdataset")
    features = datasets.Features(img=datasets.Image(), fine_label=datasets.ClassLabel(names=CLASSES))
    for split, labels in {"train": [3, 1, 0, 1], "test": [-1] * 4}.items():
        cells = {"img": [{"bytes": picture} for picture in PICTURES], "fine_label": labels}
        datasets.Dataset.from_dict(cells, features).to_parquet(tmp_path / f"hub/data/{split}-00000-of-00001.parquet")
        (tmp_path / "tars" / split).mkdir(parents=True)
        with webdataset.ShardWriter(f"{tmp_path}/tars/{split}/%06d.tar", maxcount=3, verbose=0) as writer:
            for n, label in enumerate(labels):
                writer.write({"__key__": f"s{n}", "jpg": PICTURES[n], "cls": label, "json": {"width": 16}})
    for root, classes, labels in [("hub", CLASSES, [3, 1, 0, 1]), ("tars", ["0", "1", "3"], [2, 1, 0, 1])]:
        data = images(tmp_path / root)
        assert list(data.info.classes) == classes
        assert samples_of(data, "train") == decoded(zip(PICTURES, labels, strict=True))
        assert not data.can_score("test") and samples_of(data, "test") == decoded((own, None) for own in PICTURES)


@pytest.mark.parametrize("form", FORMS)
def test_the_data_set_card_names_the_classes(tmp_path, form):
    one_shard(tmp_path, form, label=[2, 0, 1, 1])
    names = "".join(f"          '{n}': {name}\n" for n, name in enumerate(["crane", "no", "crane"]))
    feature = f"  - name: label\n    dtype:\n      class_label:\n        names:\n{names}"
    card = f"---\ndataset_info:\n  features:\n{feature}---\n"
    (tmp_path / "README.md").write_text(card, newline="\r\n")
    data = images(tmp_path)
    assert list(data.info.classes) == ["crane (0)", "no", "crane (2)"] and labels_of(data) == [2, 0, 1, 1]


def test_files_that_number_their_classes_differently_agree_by_name(tmp_path):
    write_parquet(tmp_path / "train.parquet", PICTURES, ["a", "b"], label=[0, 0, 1, 1])
    write_parquet(tmp_path / "val.parquet", PICTURES, ["b", "a"], label=[0, 0, 1, 1])
    assert [labels_of(images(tmp_path), split) for split in ("train", "val")] == [[0, 0, 1, 1], [1, 1, 0, 0]]


@pytest.mark.parametrize("form", FORMS)
def test_columns_give_classes_tags_values_splits_and_groups(tmp_path, form):
    columns = {"Breed": [*"baba"], "tags": [["x y"], [], ["z", "x y"], ["z"]], "age": [1.5, -1.0, 3.0, 4.0]}
    one_shard(tmp_path, form, **columns, part=["train", "train", "train", "valid"], owner=[1, 1, 2, 3])
    data = images(tmp_path, columns={"label": "breed", "split": "part", "group": "owner"})
    assert (labels_of(data), labels_of(data, "val")) == ([1, 0, 1], [0])
    assert np.unique(data.source("train").groups(), return_counts=True)[1].tolist() in ([1, 2], [2, 1])
    data = images(tmp_path, columns={"label": "tags"}, target="tags")
    assert list(data.info.classes) == ["x y", "z"] and labels_of(data) == [[1, 0], [0, 0], [1, 1], [0, 1]]
    assert labels_of(images(tmp_path, columns={"label": "age"}, target="values")) == columns["age"]
    with pytest.raises(stoker.DataError, match=r"dataset\.target=tags"):
        images(tmp_path, columns={"label": "tags"}).source("train")
    with pytest.raises(stoker.DataError, match=r"sample 3.* group a, which is in another split"):
        images(tmp_path, columns={"label": "breed", "split": "part", "group": "breed"}).source("train")


def test_a_list_of_class_numbers_gives_named_tags_and_a_row_of_flags_is_refused(tmp_path):
    write_parquet(tmp_path / "train.parquet", PICTURES, labels=[[2], [0, 1], [], [3]])
    assert labels_of(images(tmp_path, target="tags")) == [[0, 0, 1, 0], [1, 1, 0, 0], [0] * 4, [0, 0, 0, 1]]
    write_parquet(tmp_path / "train.parquet", PICTURES, labels=np.eye(4, dtype=int).tolist())
    with pytest.raises(stoker.DataError, match="numbers of its tags"):
        images(tmp_path, target="tags").source("train")


@pytest.mark.parametrize("listed", [lambda own: [own], lambda own: {"feature": own, "_type": "Sequence"}])
def test_each_way_that_datasets_describes_a_list_of_classes_names_the_tags(tmp_path, listed):
    features = {"labels": listed({"names": CLASSES, "_type": "ClassLabel"})}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"image": PICTURES, "labels": [[2], [0, 1], [], [3]]}, metadata=metadata)
    pq.write_table(table, tmp_path / "train.parquet")
    assert list(images(tmp_path, target="tags").info.classes) == CLASSES


@pytest.mark.parametrize(
    ("members", "columns", "message"),
    [
        ({"0.jpg": PICTURES[0], "0.cls": 0}, {"start": "from"}, r"dataset\.columns\.start: shards have"),
        ({"0.jpg": PICTURES[0], "0.json": '{"label": '}, {"label": "label"}, r"member 0\.json is no JSON"),
        ({"README.md": "text"}, {"label": "cls"}, "have no images"),
    ],
)
def test_a_tar_or_a_column_that_cannot_be_used_is_named(tmp_path, members, columns, message):
    with pytest.raises(stoker.StokerError, match=message):
        images(write_tar(tmp_path / "train.tar", members), columns=columns).source("train")


def test_members_may_lie_apart_and_among_leftovers(tmp_path):
    members = [("README.md", "text"), ("x/._1.jpg", "fork"), ("x/1.cls", "\ufeff1\r\n"), ("x/0.JPG", PICTURES[0])]
    members += [("x/1.png", PICTURES[1]), ("x/0.cls", "0"), ("x/0.JPG", PICTURES[2]), ("x/0.cls", "1")]
    assert samples_of(images(write_tar(tmp_path / "a.tar", members)), "train") == decoded(
        zip(PICTURES, [0, 1, 1], strict=False)
    )


def test_the_column_of_the_picture_can_be_chosen(tmp_path):
    members = {
        f"{n}.{end}": own for n in (0, 1) for end, own in {"jpg": PICTURES[n], "seg.png": PICTURES[3], "cls": n}.items()
    }
    tar = write_tar(tmp_path / "a.tar", members)
    pq.write_table(
        pa.table({"seg": PICTURES[2:], "jpg": PICTURES[:2], "cls": [0, 1]}), parquet := tmp_path / "a.parquet"
    )
    for file in (tar, parquet):
        with pytest.raises(stoker.DataError, match=r"dataset\.columns\.path"):
            samples_of(images(file), "train")
        assert samples_of(images(file, columns={"path": "jpg"}), "train") == decoded(
            zip(PICTURES, [0, 1], strict=False)
        )


@pytest.mark.parametrize("beside", [{}, {"cls": lambda n: n % 2}, {"json": lambda n: {"taken": n}}])
def test_tars_of_class_folders_stay_class_folders(tmp_path, beside):
    for part in (0, 2):
        members = {
            f"{'ab'[n % 2]}/{n}.{end}": make(n)
            for n in (part, part + 1)
            for end, make in {"jpg": jpeg, **beside}.items()
        }
        write_tar(tmp_path / f"{part}.tar", members)
    data = images(tmp_path)
    assert list(data.info.classes) == ["a", "b"] and data.source("train").blocks() is None


def test_a_table_beside_class_folders_is_no_shard_and_one_in_a_zip_is(tmp_path):
    file = write_parquet(tmp_path / "pets/metadata.parquet", PICTURES, label=[0, 1, 2, 3])
    with zipfile.ZipFile(tmp_path / "pets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(file, "pets/data/train.parquet")
    for name in "ab":
        (tmp_path / "pets" / name).mkdir()
        (tmp_path / "pets" / name / "0.jpg").write_bytes(PICTURES[0])
    assert list(images(tmp_path / "pets").info.classes) == ["a", "b"]
    assert samples_of(images(tmp_path / "pets.zip"), "train") == decoded(zip(PICTURES, range(4), strict=True))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["data/train-00000-of-00002"], "has 1 of the 2 shards"),
        (["data/train-00000-of-00001", "data/extra-00000-of-00001"], "extra-00000-of-00001.parquet is named for no"),
        (["big/train-00000-of-00001", "small/train-00000-of-00001"], "has both big/train"),
        (["big/train/0000", "small/train/0000"], "has both big/train"),
        (["data/train-00000-of-00001", "data/train-00000-of-00002", "data/train-00001-of-00002"], "has both"),
    ],
)
def test_a_partial_download_or_a_mix_of_sets_stops_until_shards_are_chosen(tmp_path, names, message):
    for name in names:
        write_parquet(tmp_path / f"{name}.parquet", PICTURES, label=range(4))
    with pytest.raises(stoker.StokerError, match=message):
        images(tmp_path).source("train")
    assert len(images(tmp_path, include=f"{names[0]}*").source("train")) == 4


def test_a_shard_that_timms_list_names_must_be_there(tmp_path):
    write_set(tmp_path, "tar", {"train": [4, 4]})
    splits = {"train": {"filenames": [f"pets-train-{n}.tar" for n in range(3)]}, "test": {"filenames": ["test.tar"]}}
    (tmp_path / "_info.json").write_text(json.dumps({"splits": splits}))
    with pytest.raises(stoker.DataError, match=r"lacks pets-train-2\.tar"):
        images(tmp_path).source("train")
    assert len(images(tmp_path, accept=["unused"]).source("train")) == 8


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("shard", "options", "message"),
    [
        ({"label": [0, 1, None, 1]}, {}, r"train\.\w+: sample 2\b.* has no label$"),
        ({"breed": [0, 1, 0, 1]}, {}, r"(?s)train\.\w+: sample 0\b.* has no label.*breed.*dataset\.columns\.label"),
        ({"label": [0, 1, 0, 1]}, {"columns": {"label": "age"}}, r"(?s)train\.\w+: sample 0\b.*column 'age'"),
        ({"label": [0, 1, 0, 1]}, {"columns": {"group": "owner"}}, r"train\.\w+: .*column 'owner'"),
        ({"label": [0, 1, 0, 1], "pictures": [*PICTURES[:3], None]}, {}, r"train\.\w+/3: has no picture"),
        ({"label": [0, 1, 0, 1], "pictures": [*PICTURES[:3], b"junk"]}, {}, r"train\.\w+/3\b.*: is not an image"),
    ],
)
def test_a_fault_names_the_file_and_the_sample(tmp_path, form, shard, options, message):
    one_shard(tmp_path, form, **shard)
    with pytest.raises(stoker.DataError, match=message):
        list(images(tmp_path, **options).batches("train"))


@pytest.mark.parametrize(("label", "message"), [(-1, "has no label"), (4, "numbers none of the classes")])
def test_a_number_that_names_no_class_is_refused(tmp_path, label, message):
    write_parquet(tmp_path / "train.parquet", PICTURES, label=[0, 1, label, 2])
    with pytest.raises(stoker.DataError, match=rf"train\.parquet: sample 2/2\.jpg .*{message}"):
        images(tmp_path).source("train")


@pytest.mark.parametrize("kept", [0.0, 0.13, 0.25, 0.3, 0.5])
@pytest.mark.parametrize("form", [*FORMS, "tgz"])
def test_a_truncated_shard_is_named(tmp_path, form, kept):
    write_set(tmp_path, form, {"train": [8, 8]})
    file = sorted(tmp_path.rglob(f"*.{form}"))[1]
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    place = r".* at \d\.(jpg|cls)" if form == "tar" and kept else ""
    with pytest.raises(stoker.DataError, match=f"{file.name}: is truncated{place}"):
        images(tmp_path).source("train")


def test_a_damaged_row_group_is_named_and_can_be_skipped(tmp_path):
    write_set(tmp_path, "parquet", {"train": [16]})
    (file,) = tmp_path.rglob("*.parquet")
    content, column = bytearray(file.read_bytes()), pq.read_metadata(file).row_group(2).column(0)
    start = column.dictionary_page_offset or column.data_page_offset
    content[start : start + 40] = bytes(40)
    file.write_bytes(content)
    with pytest.raises(stoker.DataError, match=r"00001\.parquet: is truncated or damaged from row 8 on"):
        list(images(tmp_path).batches("train"))
    batches = list(images(tmp_path, on_error="skip", max_bad_fraction=0.5).batches("train"))
    assert len(seen := np.concatenate([batch["index"] for batch in batches])) == 16
    assert set(seen) == {*range(8), *range(12, 16)}


@pytest.mark.parametrize("form", FORMS)
def test_a_shard_that_changes_stops_a_run_and_is_indexed_again_by_the_next(tmp_path, form):
    one_shard(tmp_path, form, label=[0, 1, 0, 1])
    (data := images(tmp_path)).source("train")
    one_shard(tmp_path, form, pictures=PICTURES[1:], label=[1, 1, 0])
    with pytest.raises(stoker.StokerError, match="was changed while it was in use"):
        list(data.batches("train"))
    assert samples_of(images(tmp_path), "train") == decoded(zip(PICTURES[1:], [1, 1, 0], strict=True))


def test_a_missing_pyarrow_is_named(tmp_path, monkeypatch):
    one_shard(tmp_path, "parquet", label=range(4))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "stoker.datamodules.shards.parquet", raising=False)
    monkeypatch.delattr("stoker.datamodules.shards.parquet", raising=False)
    with pytest.raises(stoker.ConfigError, match="pip install pyarrow"):
        images(tmp_path).source("train")


@pytest.mark.parametrize("form", FORMS)
def test_videos_are_read_like_pictures(tmp_path, form):
    clips = [write_video(tmp_path / f"{count}.mp4", count).read_bytes() for count in (5, 7)]
    if form == "parquet":
        write_parquet(tmp_path / "set/train.parquet", clips, picture="video", label=[0, 1])
    else:
        write_tar(tmp_path / "set/train.tar", {"a.mp4": clips[0], "a.cls": 0, "b.mp4": clips[1], "b.cls": 1})
    clip = "dataset.transforms.train.clip.length=4"
    data = stoker.load("videos", f"dataset.root={tmp_path}/set", clip, "dataset.val_fraction=0", "loader.num_workers=0")
    assert numbers_shown(data.source("train")[1]["video"].read()) == list(range(7))
    (batch,) = data.batches("train")
    assert batch["video"].shape[:3] == (2, 3, 4) and sorted(batch["label"].tolist()) == [0, 1]


@pytest.mark.parametrize("form", FORMS)
def test_one_command_trains_and_the_run_predicts_the_unlabelled_split(tmp_path, cli, form):
    write_set(root := tmp_path / "set", form, {"train": [12, 12]})
    one_shard(root, form, "test")
    small = "dataset.transforms.train.random_resized_crop.size=32", "loader.batch_size=8"
    run = cli("dataset=images", f"dataset.root={root}", *small, *SHORT_RUN)
    rows = (cli("task=predict", f"resume={run.folder}").folder / "predictions.csv").read_text().splitlines()
    assert len(rows) == 5 and rows[1].startswith(f"0,test.{form}/0")
