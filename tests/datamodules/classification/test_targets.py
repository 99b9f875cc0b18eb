import numpy as np
import pytest

import stoker
from stoker.datamodules.images import Images
from tests.datamodules.images.files import trained

TAGS = [["haze", "road"], ["road"], ["haze", "water"], []]


@pytest.fixture
def table(tmp_path):
    """The data set of a table with these cells after each path. Its files are empty, and so cannot be read."""

    def load(rows, header="label", separator=",", name="labels.csv", **options):
        for number in range(len(rows)):
            (tmp_path / f"{number}.png").touch()
        lines = [f"path{separator}{header}", *(f"{number}{separator}{row}" for number, row in enumerate(rows))]
        (tmp_path / name).write_text("\n".join(lines))
        return Images(manifest=tmp_path / name, **{"val_fraction": 0, **options})

    return load


def labels(data, split="train"):
    return np.array([sample["label"] for sample in map(data.source(split).__getitem__, range(len(data.source(split))))])


def tags(data, split="train"):
    return [sorted(np.array(data.info.classes)[row > 0]) for row in labels(data, split)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["haze road", "road", "haze water"], "'haze road'.*target=tags"),
        (["cat", "dog", '"cat, dog"'], "'cat, dog'.*target=tags"),
        (["16 0", "0", "7 16", "7"], "target=tags"),
        (["No Finding", "Edema|Mass"], "target=tags"),
        (["\"['a', 'b']\"", "['c']"], "target=tags"),
        (["1.37", "2.74", "4.11", "1.37"], "1.37.*target=values"),
        (['"1,37"', "2", "3e-2", "unknown"], "target=values"),
        (list(range(1000, 1030)), "30 labels in 30 rows.*target=values"),
        ([f"{n}.5 kg" for n in range(30)], "target=values"),
        ([0, 1] * 15 + ["l"], "numbers for labels, but also 'l'"),
    ],
)
def test_labels_that_seem_to_be_no_classes_stop_until_the_target_is_given(table, cells, message):
    with pytest.raises(stoker.DataError, match=f"{message}.*dataset.target=classes"):
        table(cells).info  # noqa: B018
    assert len(table(cells, target="classes").info.classes) == len(set(cells))


@pytest.mark.parametrize(
    "names",
    [
        ["mask", "no mask", "incorrect mask"],
        ["hot dog", "not hot dog"],
        ["cat", "big cat", "dog"],
        ["fresh apple", "rotten apple", "fresh pear", "rotten pear"],
        ["golden retriever", "labrador retriever", "terrier", "bull terrier", "bull mastiff"],
        ['"tench, Tinca tinca"', '"goldfish, Carassius auratus"'],
        [*range(10), "blank"],
        list(range(100)),
    ],
)
def test_ordinary_classes_do_not_stop(table, names, caplog):
    assert len(table(names * 2).info.classes) == len(names) and not caplog.text


def test_a_class_that_has_nearly_all_samples_is_pointed_out(table, caplog):
    assert table(["healthy"] * 39 + ["ill"]).info.classes == ["healthy", "ill"]
    assert "97.5% of the training labels are 'healthy'" in caplog.text


@pytest.mark.parametrize(
    "write", [" ".join, "  ".join, "|".join, " | ".join, "; ".join, ",".join, repr, lambda own: " ".join(own[::-1] * 2)]
)
def test_tags_in_one_cell_may_have_any_usual_separator(table, write):
    data = table([f'"{write(own)}"' for own in TAGS], target="tags")
    assert data.info == {"target": "tags", "classes": ["haze", "road", "water"], "class_frequencies": [0.5, 0.5, 0.25]}
    assert tags(data) == TAGS and labels(data).dtype == np.float32


def test_a_tag_may_have_spaces_also_in_a_later_table_that_has_no_separator(table):
    on = table(["No Finding", "Edema|Mass"], target="tags")
    assert tags(trained(table(["No Finding", "Mass"], name="new.csv", target="tags"), on), "test") == [
        ["No Finding"],
        ["Mass"],
    ]
    with pytest.raises(stoker.DataError, match="not trained on: Hernia"):
        trained(table(["Hernia"], name="odd.csv", target="tags"), on).source("test")
    with pytest.raises(stoker.ConfigError, match=r"trained with dataset\.target=tags, not classes"):
        trained(table(["Mass"], name="odd.csv"), on).source("test")


@pytest.mark.parametrize(("no", "yes"), [("0", "1"), ("0.0", "1.0"), ("FALSE", "True")])
def test_tags_in_columns_keep_their_order(table, no, yes):
    rows = [",".join(yes if tag in own else no for tag in ("water", "haze", "road")) for own in TAGS]
    data = table(rows, "water,haze,road", target="tags")
    assert data.info.classes == ["water", "haze", "road"] and tags(data) == TAGS
    assert tags(table(rows, "water,haze,road", target="tags", columns={"label": "Road"})) == [
        ["road"],
        ["road"],
        [],
        [],
    ]


def test_a_trained_model_finds_its_tags_columns_by_name_and_needs_all_or_none(table):
    on = table(["1,0", "0,1"], "a,b", target="tags")
    assert tags(trained(table(["x,1,0"], "note,B,A", name="new.csv", target="tags"), on), "test") == [["b"]]
    assert not trained(table(["x"], "note", name="new.csv", target="tags"), on).can_score("test")
    with pytest.raises(stoker.DataError, match="no column 'a'"):
        trained(table(["1"], "b", name="new.csv", target="tags"), on).source("test")


@pytest.mark.parametrize(("row", "message"), [("1,-1", "'-1' under b"), ("1,", "'' under b"), (",", "no label")])
def test_a_cell_that_is_neither_0_nor_1_is_named(table, row, message):
    with pytest.raises(stoker.DataError, match=f"row 3 has {message}"):
        table(["0,1", row], "a,b", target="tags").info  # noqa: B018


def test_a_split_without_any_tag_has_no_labels(table):
    data = table(["a b,train", ",train", "b,train", ",test"], "label,split", target="tags")
    assert tags(data) == [["a", "b"], [], ["b"]] and not data.can_score("test")


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["1250.5", "-3", ".25"], ","), (["1.2505E+03", "-3.0", "+0.25"], ";"), (["1250,5", "-3", "0,25"], ";")],
)
def test_values_are_read_as_spreadsheets_write_them(table, cells, separator):
    data = table(cells, "Price", separator, target="values", columns={"label": "price"})
    expected = [1250.5, -3, 0.25]
    assert labels(data).tolist() == expected and labels(data).dtype == np.float32
    facts = {"label_names": ["Price"], "label_mean": [np.mean(expected)], "label_std": [np.std(expected)]}
    assert data.info == {"target": "values", **facts}


@pytest.mark.parametrize(
    ("cell", "other", "separator"),
    [('"1,250"', "980", ","), ("1.250", "980", ";"), ("1,5", "2.5", ";"), ("3 kg", "2", ","), ("1e39", "2", ",")],
)
def test_a_value_that_could_be_misread_is_named(table, cell, other, separator):
    with pytest.raises(stoker.DataError, match=r"row 3 has the label .* needs a number"):
        table([other, cell], separator=separator, target="values").info  # noqa: B018


def test_several_values_and_missing_ones(table):
    options = {"target": "values", "columns": {"label": ["y", "x"]}}
    data = table(["1,2,train", "3,4,train", ",,test"], "x,y,split", **options)
    assert labels(data).tolist() == [[2, 1], [4, 3]] and not data.can_score("test")
    with pytest.raises(stoker.ConfigError, match=r"trained on \[y,x\]"):
        trained(table(["1,2"], "x,y", name="new.csv", target="values", columns={"label": ["x", "y"]}), data).splits()
    with pytest.raises(stoker.DataError, match="row 3 has no label"):
        table(["1,2", "NaN,4"], "x,y", **options).info  # noqa: B018


def test_the_held_out_part_has_its_share_of_a_rare_tag_and_of_each_range_and_no_say_in_the_statistics(table):
    data = table(["a"] * 45 + ["a b"] * 5, target="tags", val_fraction=None)
    assert labels(data, "val").sum(0).tolist() == [10, 1]
    data = table(list(range(100)), target="values", val_fraction=None)
    assert np.bincount(labels(data, "val").astype(int) // 10).tolist() == [2] * 10
    assert data.info.label_mean == [pytest.approx(labels(data).mean())]


@pytest.mark.parametrize(
    ("overrides", "key"),
    [
        (["dataset.target=tags", "loader.order=balanced"], "loader.order=balanced"),
        (["dataset.target=values", "+dataset.transforms.train.mixup_cutmix={}"], "mixup_cutmix"),
        (["dataset.target=tag"], "dataset.target"),
    ],
)
def test_a_wrong_combination_stops_before_any_file_is_looked_for(overrides, key):
    with pytest.raises(stoker.ConfigError, match=key):
        stoker.load("images", "dataset.root=/nowhere", *overrides)


def test_tags_need_a_table(tmp_path):
    with pytest.raises(stoker.ConfigError, match=r"dataset\.target=tags needs .*dataset\.manifest"):
        Images(tmp_path, target="tags").info  # noqa: B018


def test_a_stray_comma_does_not_turn_the_other_cells_into_single_tags(table):
    with pytest.raises(stoker.DataError, match="'haze road', made of other tags"):
        table(['"haze, road"', "haze road"], target="tags").info  # noqa: B018


@pytest.mark.parametrize(("target", "least"), [(None, 0.35), ("tags", 0.35), ("values", 0.9)])
def test_a_picture_that_gives_a_value_is_hardly_cropped(table, target, least):
    data = table([1, 2], target=target)
    loaded = stoker.load(
        "images", f"dataset.manifest={data.manifest}", f"dataset.target={target or 'null'}", "dataset.val_fraction=0"
    )
    assert [own.pipeline("train").steps[0].transform.scale[0] for own in (data, loaded)] == [least] * 2
