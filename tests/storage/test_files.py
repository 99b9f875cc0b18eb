"""The helpers with which a plugin finds and lists its files, in a folder and in an archive alike."""

import os
import unicodedata

import pytest

import stoker
from stoker.storage.files import MAX_TEXT_BYTES
from tests.storage.forms import pack

NAMES = ["Café/One.JPG", "Café/deep/er/two.jpg", "twins/a.txt", "twins/A.txt", "top.txt", "__MACOSX/top.txt"]


@pytest.fixture
def plain(tmp_path):
    for name in NAMES:
        (tmp_path / "plain" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "plain" / name).write_text(name)
    return tmp_path / "plain"


@pytest.fixture(params=["folder", "a.zip", "a.tar"])
def root(request, plain, opened, tmp_path):
    return plain if request.param == "folder" else opened(pack(plain, tmp_path / request.param))


def test_a_listed_path_is_found_however_it_is_spelt(root):
    finder = stoker.FileFinder(root)
    for listed in ("Café/One.JPG", "CAFÉ\\one.jpg", "./café//ONE.jpg", unicodedata.normalize("NFD", "Café/One.JPG")):
        assert finder.find(listed) == root / "Café/One.JPG"
    assert finder.find("café/DEEP") == root / "Café/deep"
    assert finder.find("twins/A.txt").read_text() == "twins/A.txt"


@pytest.mark.parametrize("listed", ["none.txt", "top.txt/below", "Café/../top.txt", "__MACOSX/top.txt"])
def test_nothing_is_found_that_is_missing_above_or_a_stray(root, listed):
    assert stoker.FileFinder(root).find(listed) is None


def test_a_path_that_fits_two_files_is_refused(root):
    with pytest.raises(stoker.DataError, match=r"'a\.TXT' could mean A\.txt and a\.txt"):
        stoker.FileFinder(root).find("twins/a.TXT")


def test_missing_files_are_reported_together(plain):
    finder, listed_in = stoker.FileFinder(plain), plain / "list.txt"
    assert finder.find_all(["TOP.txt", "twins/a.txt"], listed_in) == [plain / "top.txt", plain / "twins/a.txt"]
    with pytest.raises(stoker.DataError, match=r"list\.txt: 4 of 5 listed files are missing from .*: a, b, c, \.\.\."):
        finder.find_all(["a", "top.txt", "b", "c", "d"], listed_in)


def below(root, paths):
    return sorted((str(path.relative_to(root)), path.is_dir(), path.is_file()) for path in paths)


PATTERNS = ["*", "*/", "*/*", "./*/*.txt", "**/*.jpg", "**/", "*/**/", "Café/**/two.*", "*/**/er", "?op.txt", "no/*"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_an_archive_is_searched_as_its_folder_is(root, plain, pattern):
    assert below(root, root.glob(pattern)) == below(plain, plain.glob(pattern))
    assert below(root, root.rglob(pattern)) == below(plain, plain.rglob(pattern))


def test_an_archive_is_listed_as_its_folder_is(root, plain):
    assert below(root, root.iterdir()) == below(plain, plain.iterdir())
    assert [path.name for path in stoker.visible_entries(root)] == ["Café", "top.txt", "twins"]
    assert {entry.name for entry in stoker.scan_folder(root) if entry.is_file()} == {"top.txt"}
    with pytest.raises(stoker.DataError, match="none: cannot be listed"):
        stoker.visible_entries(root / "none")


def test_a_file_in_an_archive_cannot_be_written(plain, opened, tmp_path):
    with pytest.raises(OSError, match="Read-only"):
        (opened(pack(plain, tmp_path / "a.zip")) / "top.txt").write_text("other")


def test_a_text_file_past_the_limit_is_refused_unread(plain):
    os.truncate(plain / "top.txt", MAX_TEXT_BYTES + 1)
    with pytest.raises(stoker.DataError, match="the limit for a text file"):
        stoker.read_text(plain / "top.txt")
