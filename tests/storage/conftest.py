import pytest

from tests.storage.epochs import FRAMES
from tests.videos import write_video


@pytest.fixture
def videos(tmp_path):
    for number in range(4):
        write_video(tmp_path / f"videos/{number % 2}/{number}.avi", FRAMES)
    return tmp_path / "videos"
