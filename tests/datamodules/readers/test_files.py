import pytest

import stoker
from stoker.datamodules.readers.files import FileIndex, ImageIds, files_below


@pytest.fixture
def root(tmp_path):
    for name in ("Cats/é.png", "Cats/A.png", "Cats/a.png", "Cats/.hidden.png", "Cats-2/b.png", "__MACOSX/c.png"):
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).touch()
    (tmp_path / "outside.png").touch()
    return tmp_path / "root"


def test_every_way_to_write_a_path_gives_the_one_on_disk(root):
    (root / "link").symlink_to("Cats")
    ways = [
        "Cats/é.png",
        "cats\\E\u0301.PNG",
        "./Cats//é.png",
        "Cats-2/../Cats/é.png",
        f"{root}/CATS/é.png",
        "link/é.png",
    ]
    assert set(map(FileIndex(root).find, ways)) == {"Cats/é.png"}
    assert FileIndex(root).find(f"{root.parent}/outside.png") == f"{root.parent}/outside.png"


def test_a_closing_slash_tells_a_folder_from_a_file(root):
    assert list(map(FileIndex(root).find, ["cats/", "cats", "Cats/a.png/"])) == ["Cats/", "", ""]


def test_letter_case_counts_only_between_namesakes(root):
    assert FileIndex(root).find("cats/A.png") == "Cats/A.png"
    with pytest.raises(stoker.DataError, match=r"'a\.PNG' could mean A\.png or a\.png"):
        FileIndex(root).find("cats/a.PNG")


@pytest.mark.parametrize(
    "path", ["", "/", "dogs/a.png", "x" * 5000 + "/a", "a/" * 5000, "a\0/b", "~nobody-here/a"], ids=range(7)
)
def test_an_odd_path_is_only_missing(root, path):
    assert FileIndex(root).find(path) == ""


def test_a_url_is_followed_only_on_request(root):
    assert FileIndex(root).find(url := f"file://{root}/Cats/a.png") == ""
    assert FileIndex(root, urls=True).find(url) == "Cats/a.png"


def test_each_folder_is_listed_once(root):
    files = FileIndex(root)
    assert files.find("Cats/a.png")
    (root / "Cats/new.png").touch()
    assert not files.find("./cats/new.png")


def test_a_walk_is_in_the_order_of_folders_and_has_no_hidden_files(root):
    assert files_below(root) == ["Cats/A.png", "Cats/a.png", "Cats/é.png", "Cats-2/b.png"]
    assert FileIndex(root).names() == ["Cats-2/", "Cats/"]


@pytest.mark.parametrize(
    ("row", "files"),
    [
        ("a", ["a.jpg"]),
        ("A.PNG", ["a.jpg"]),
        ("day/a", ["day/a.jpg"]),
        ("C:\\images\\day\\a.jpg", ["day/a.jpg"]),
        ("b", ["day/b.jpg", "night/b.jpg"]),
        ("c", ["night/c.jpg", "night/c.png"]),
        ("c.png", ["night/c.png"]),
        ("d.png", ["d.png.jpg"]),
        ("ight/b", []),
        ("dusk/b", []),
    ],
)
def test_a_row_means_the_image_whose_path_fits_it_best(row, files):
    images = ImageIds(["a.jpg", "d.png.jpg", "day/a.jpg", "day/b.jpg", "night/b.jpg", "night/c.jpg", "night/c.png"])
    assert images.match(row) == files


def test_a_folder_keeps_its_own_name_whichever_link_to_it_comes_first(root):
    for link in ("A", "Z"):
        (root / link).symlink_to("Cats-2")
    assert files_below(root)[3:] == ["Cats-2/b.png"] and len(files_below(root)) == 4
