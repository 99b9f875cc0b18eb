import pytest

import stoker
from stoker.datamodules.readers.lists import read_classes


@pytest.mark.parametrize(
    "text",
    [
        *(f"{top}\nsky\nC# code\n" for top in ("# comment", "#a\n#\n// b", "class_name", "Class Names", "labels")),
        *(f"{top}\nsky\nC# code\n" for top in ("My things:", "Classes\n-----", "__ignore__", '"className"')),
        "id,name\n0,sky\n1,C# code",
        "sky  # above\n# between\nC# code // below",
        "names:\n  - sky\n  - C# code",
        "names:\n  0: sky\n  1: C# code",
    ],
)
def test_comments_and_headers_are_no_classes(tmp_path, caplog, text):
    (tmp_path / "classes.txt").write_text(text)
    assert [row[1:3] for row in read_classes(tmp_path / "classes.txt")] == [(0, "sky"), (1, "C# code")]
    assert not caplog.text


@pytest.mark.parametrize("first", ["mask", "#", "nameplate", "[unk]"])
def test_a_first_row_that_is_no_header_is_a_class(tmp_path, first):
    (tmp_path / "classes.txt").write_text(f"{first}\nb\n")
    assert [row.name for row in read_classes(tmp_path / "classes.txt")] == [first, "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Name\nb", "line 1, 'Name', may be a header or a class"),
        ('[\n"a",\n"b"\n]', "one class on each row"),
        ('["a",\n"b"]', "one class on each row"),
        ('{"0": "a",\n"1": "b"}', "one class on each row"),
    ],
)
def test_a_list_that_could_be_misread_is_refused(tmp_path, text, cause):
    (tmp_path / "classes.txt").write_text(text)
    with pytest.raises(stoker.DataError, match=cause):
        read_classes(tmp_path / "classes.txt")


def test_numbers_tell_a_header_from_a_class_of_that_name(tmp_path):
    (tmp_path / "classes.txt").write_text("name\n0 name\n1 date")
    assert [row.name for row in read_classes(tmp_path / "classes.txt")] == ["name", "date"]
