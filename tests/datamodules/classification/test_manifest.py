import csv
import pickle
import pickletools

import pytest

import stoker
from stoker.datamodules.images import Images
from tests.datamodules.images.files import listed, trained, write_images

FILES = ["a/1.png", "a/2.png", "b/é 3.png", "b/4.png"]
CLEAN = "path,label,split\na/1.png,cat,train\na/2.png,NA,train\nb/é 3.png,cat,val\nb/4.png,NA,test\n"
EXPECTED = {"train": {"a/1.png": "cat", "a/2.png": "NA"}, "val": {"b/é 3.png": "cat"}, "test": {"b/4.png": "NA"}}


@pytest.fixture
def table(tmp_path):
    """Makes the data set of a table's text, beside `FILES`."""
    root = write_images(tmp_path / "photos", *FILES)

    def load(text, name="table.csv", **options):
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Images(manifest=root / name, batch_size=2, cache=False, **options)

    return load


def splits(data):
    return {split: listed(data, split) for split in data.splits()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label,split", "PATH,Label,Split").replace("train", "Training"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Pets, by path;;\n\n" + CLEAN.replace(",", ";"),
        '"Two\nlines"\n' + CLEAN,
        CLEAN.replace("\n", ',"a, b",\n'),
        "".join(f",{row}\n" for row in CLEAN.splitlines()),
        CLEAN.replace("b/4", "Path,Label,Split\nb/4"),
        CLEAN.replace("a/", ".\\A\\").replace("é", "e\u0301"),
        CLEAN + "a/../a/1.png,cat,train",
        pytest.param(CLEAN.replace("\n", ",rle\n", 1).replace("val\n", f"val,{'1 ' * 10**5}\n"), id="long cell"),
    ],
)
def test_a_table_as_spreadsheets_save_it_gives_the_clean_result(table, text):
    data = table(text)
    assert splits(data) == EXPECTED and not data.demo


def test_numbers_are_classes_in_order_of_value_however_they_are_written(table):
    data = table("path;label\na/1.png;1.0E+01\na/2.png;2.0\nb/é 3.png;02\nb/4.png;-1,0", val_fraction=0)
    assert data.info.classes == ["-1", "2", "10"] and data.source("train").classes().tolist() == [2, 1, 1, 0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a/9.png,cat,train", "row 8 names 'a/9.png', but there is no file"),
        ("a,cat,train", "row 8 names 'a', but there is no file"),
        ("a/1.png,cat,trian", "row 8 has the split 'trian'"),
        ("A/1.PNG,cat,test", "row 8 gives the path a/1.png the split 'test', but row 3 gives it 'train'"),
        ("a/1.png,NA,train", "row 8 gives the path a/1.png the label 'NA', but row 3 gives it 'cat'"),
        (",cat,train", "row 8 has no path"),
        ("a/1.png,cat,train,black", "row 8 has more cells"),
        ('"a/1.png,cat,train', "row 8 opens a quote"),
    ],
)
def test_a_fault_is_named_with_the_row_that_a_spreadsheet_shows(table, row, message):
    with pytest.raises(stoker.DataError, match=message):
        splits(table(f"Pets\n{CLEAN}\n{row}\n"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header with the column 'path'"),
        ("path,label\n", "no rows below its header"),
        ("path,label\na/1.png,cat\na/2.png,cat", r"two or more different labels; it has \['cat'\]"),
        ("path,class\na/1.png,cat", "no column 'label'; it has path, class"),
        ("path,label,Label\na/1.png,cat,dog", "two columns called 'label'"),
        (CLEAN.replace("NA,train", ",train"), "row 3 has no label"),
        (CLEAN.replace("NA,train", "#N/A,train"), "row 3 has no label"),
        ("path,label\na/1.png,1\na/2.png,2\nb/4.png,NaN", "row 4 has no label"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(table, text, message):
    with pytest.raises(stoker.DataError, match=message):
        splits(table(text))


@pytest.mark.parametrize(
    ("text", "message", "classes"),
    [
        (
            "path,label\na/1.png,big cat\na/2.png,big\xa0 cat\nb/4.png,Big_cat.",
            "'Big_cat.' and 'big cat'",
            ["Big_cat.", "big cat"],
        ),
        (CLEAN.replace("cat,val", "cta,val"), "no sample to train on: cta", ["NA", "cat", "cta"]),
        (CLEAN.replace("split", "splits"), "column 'splits', .* the split", ["NA", "cat"]),
        (CLEAN.replace("\n", ",patient_group\n"), "column 'patient_group', .* the group", ["NA", "cat"]),
    ],
)
def test_a_label_or_a_column_that_looks_misspelt_stops_until_it_is_accepted(table, text, message, classes):
    with pytest.raises(stoker.DataError, match=rf"{message}.*dataset\.accept=\[spelling\]"):
        splits(table(text, val_fraction=0))
    assert table(text, val_fraction=0, accept=["spelling"]).info.classes == classes


@pytest.mark.parametrize("thousand", ["1.000", "1,000", "1\xa0000"])
def test_a_thousands_separator_neither_merges_classes_nor_reorders_them(table, thousand):
    with pytest.raises(stoker.DataError, match="without a thousands separator"):
        splits(table(f"path;label\na/1.png;1\na/2.png;2\nb/4.png;{thousand}"))
    assert table("path;label\na/1.png;1.000\na/2.png;2.000", val_fraction=0).info.classes == ["1", "2"]


def test_paths_are_absolute_or_start_at_the_root_or_else_beside_the_table(table, tmp_path):
    photos, elsewhere = table(CLEAN).root, tmp_path / "elsewhere.csv"
    elsewhere.write_text(CLEAN, "utf-8")
    assert splits(Images(photos, manifest=elsewhere)) == splits(Images(photos, manifest="table.csv")) == EXPECTED
    assert splits(Images(tmp_path, manifest=photos / "table.csv")) == EXPECTED
    with pytest.raises(stoker.DataError, match=r"Set dataset\.root"):
        splits(Images(manifest=elsewhere))
    elsewhere.write_text(CLEAN.replace("a/", f"{photos}/a/").replace("b/", f"{photos}/b/"), "utf-8")
    assert Images(manifest=elsewhere).source("test").file(0) == str(photos / "b/4.png")
    with pytest.raises(stoker.ConfigError, match=r"dataset\.manifest: there is no file"):
        splits(Images(manifest=tmp_path / "no/such.csv"))


@pytest.mark.parametrize("header", ["path,label\n", ""])
@pytest.mark.parametrize("url", ["https://host.invalid/a.png?token=secret", "https://me:secret@host.invalid/a.png"])
def test_no_message_repeats_a_secret_in_a_url(table, header, url):
    with pytest.raises(stoker.StokerError) as caught:
        splits(table(f"{header}{url},cat\na/1.png,dog"))
    assert "secret" not in str(caught.value)


def test_a_group_stays_on_one_side(table, tmp_path):
    write_images(tmp_path / "photos", *(f"{number}.png" for number in range(40)))
    data = table("path,label,group\n" + "".join(f"{n}.png,{n % 2},{'pP'[n % 2]}{n // 4}\n" for n in range(40)))
    train, val = ({int(name[:-4]) // 4 for name in listed(data, split)} for split in ("train", "val"))
    assert (len(train), len(val), train & val) == (8, 2, set())
    with pytest.raises(stoker.DataError, match="row 3 gives the group p7 the split 'test', but row 2 gives it 'train'"):
        splits(table("path,label,split,group\n0.png,a,train,p7\n1.png,b,test,p7"))


def test_the_index_holds_no_object_for_each_row(table, tmp_path):
    write_images(tmp_path / "photos", *(f"{number}.png" for number in range(300)))
    data = table("path,label,group\n" + "".join(f"{n}.png,{n % 2},g{n}\n" for n in range(300)))
    for index in (data.source("train"), data.catalog):
        assert sum(1 for _ in pickletools.genops(pickle.dumps(index))) < 600


def test_a_trained_model_takes_all_of_another_table_with_or_without_labels(table, tmp_path):
    on = table("path,label\n" + "".join(f"{name},{number % 2}\n" for number, name in enumerate(FILES)))
    write_images(tmp_path / "photos", *(f"new/{number}.png" for number in range(3)))
    labelled = trained(table("path,label\nnew/0.png,1\nnew/1.png,1.0\nnew/2.png,1", "new.csv"), on)
    assert labelled.source("test").classes().tolist() == [1, 1, 1]
    assert listed(trained(table("path\n" + "\n".join(FILES), "bare.csv"), on), "test") == dict.fromkeys(FILES)
    with pytest.raises(stoker.DataError, match=r"odd\.csv.*not trained on: 5"):
        trained(table("path,label\na/1.png,5", "odd.csv"), on).source("test")


def test_a_trained_model_needs_only_the_files_of_the_split_that_it_reads(table):
    on = table(CLEAN)
    state = on.state_dict()
    (on.root / "a/1.png").unlink()
    (data := table(CLEAN)).use_info(state["info"])
    assert listed(data, "test") == EXPECTED["test"]
    with pytest.raises(stoker.DataError, match=r"row 2 names 'a/1\.png'"):
        data.source("train")


@pytest.mark.full("runs whole commands")
def test_a_run_keeps_its_table_from_any_folder_and_predicts_a_new_folder_without_it(cli, table, tmp_path):
    table(CLEAN)
    run = cli("dataset=images", "dataset.manifest=photos/table.csv", "trainer.max_steps=1", "loader.num_workers=0")
    cli.cwd = write_images(tmp_path / "new", "x.png", "y.png")
    assert cli("task=test", f"resume={run.folder}").result["samples"] == {"test": 1}
    with (cli("task=predict", f"resume={run.folder}", "dataset.root=.").folder / "predictions.csv").open() as file:
        assert [row["file"] for row in csv.DictReader(file)] == ["x.png", "y.png"]


def test_the_header_is_the_row_with_the_most_columns_and_a_workbook_is_called_that(table):
    assert splits(table(f"Path\n{CLEAN}")) == EXPECTED
    with pytest.raises(stoker.DataError, match="is a workbook"):
        splits(table(b"PK\3\4\xff", "table.xlsx"))


def test_rows_without_a_group_are_each_on_their_own(table):
    source = table("path,label,group\na/1.png,x,\na/2.png,y,\nb/4.png,x,7\nb/é 3.png,y,07").open("train")
    assert source.groups()[2] == source.groups()[3] and len(set(source.groups())) == 3


def test_a_label_finds_the_class_that_a_folder_spelt_otherwise(table):
    (data := table("path,label\na/1.png,7\na/2.png,10.0")).use_info({"classes": ["010", "007"]})
    assert data.open("train").classes().tolist() == [1, 0]


def test_a_pattern_that_leaves_no_row_and_a_root_that_is_a_picture_are_refused(table, tmp_path):
    with pytest.raises(stoker.ConfigError, match=r"dataset\.include matches no path .* such as a/1\.png"):
        splits(table(CLEAN, include="c/*"))
    with pytest.raises(stoker.ConfigError, match=r"is a file\. Give a folder"):
        Images(tmp_path / "photos/a/1.png", batch_size=2, cache=False).splits()


def test_a_table_of_only_test_rows_names_its_classes(table):
    data = table("path,label,split\na/1.png,dog,test\na/2.png,cat,test")
    assert data.info.classes == ["cat", "dog"] and splits(data) == {"test": {"a/1.png": "dog", "a/2.png": "cat"}}
