"""Pictures and videos whose files are bytes in memory."""

import pickle
import weakref

import pytest
import torch

import stoker
from tests.images import PIXELS, picture
from tests.media.video_kinds import KINDS
from tests.videos import write_video


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_a_pictures_bytes_give_what_its_file_gives(tmp_path, name, kind):
    picture(PIXELS).save(file := tmp_path / name)
    from_file, content = stoker.Image.open(file), kind(file.read_bytes())
    window = stoker.Window.crop(from_file.size, 3, 5, 17, 11)
    for image in (stoker.Image(content), pickle.loads(pickle.dumps(stoker.Image.open(content)))):
        assert image.file is not None
        assert torch.equal(image.warp(window).read(), from_file.warp(window).read())


@pytest.mark.parametrize("kind", KINDS)
def test_a_videos_bytes_give_what_its_file_gives(tmp_path, kind):
    file = KINDS[kind](tmp_path / kind)
    frames = torch.tensor([2, 9, 10]).numpy()
    expected = stoker.Video.open(file).select(frames).read()
    assert torch.equal(stoker.Video(file.read_bytes()).select(frames).read(), expected)


def test_bytes_are_not_mistaken_for_a_file_or_for_other_bytes_of_their_name(tmp_path):
    cache = stoker.Cache(tmp_path / "cache", keeps_media=True)
    write_video(on_disk := tmp_path / "a.avi", 3)
    for size in (24, 32):
        write_video(tmp_path / "b.avi", size)
        picture(PIXELS).resize((size, size)).save(tmp_path / "b.png")
        video, image = (
            stoker.MemoryFile.of((tmp_path / name).read_bytes(), str(on_disk)) for name in ("b.avi", "b.png")
        )
        assert stoker.Video.open(video, cache).read().shape[1] == size
        assert stoker.Image.open(image, cache).read().shape[1] == size


@pytest.mark.parametrize("kind", [stoker.Image, stoker.Video])
def test_bad_bytes_are_named(kind):
    with pytest.raises(stoker.DataError, match=r"^<7 bytes"):
        kind(b"nothing").read()
    with pytest.raises(stoker.DataError, match=r"^photos\.db, row 7: "):
        kind.open(stoker.MemoryFile.of(b"", "photos.db, row 7")).read()


def test_the_cache_keeps_no_bytes_of_a_picture_in_memory(tmp_path):
    picture(PIXELS).save(tmp_path / "a.png")
    file = stoker.MemoryFile.of((tmp_path / "a.png").read_bytes())
    for _ in range(2):
        stoker.Image.open(file, stoker.Cache(tmp_path / "cache", keeps_media=True)).read()
    kept = weakref.ref(file)
    del file
    assert kept() is None
