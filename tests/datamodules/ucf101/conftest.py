import pytest

from tests.videos import write_video

CLASSES = ["Zumba", "Archery"]  # not in name order, as in the real classInd.txt
TRAIN = [
    "Zumba/v_Zumba_g08_c01.avi",
    "Zumba/v_Zumba_g08_c02.avi",
    "Archery/v_Archery_g09_c01.avi",
    "Archery/v_Archery_g10_c01.avi",
]
TEST = ["Archery/v_Archery_g01_c01.avi", "Zumba/v_Zumba_g01_c01.avi"]
LENGTHS = [40, 41, 3, 45, 50, 37]


@pytest.fixture
def download(tmp_path):
    """A small UCF101 of numbered videos."""
    root = tmp_path / "UCF101"
    for name, length in zip(TRAIN + TEST, LENGTHS, strict=True):
        write_video(root / "UCF-101" / name, length)
    lists = root / "ucfTrainTestlist"
    lists.mkdir()
    (lists / "classInd.txt").write_text("1 Zumba\n2 Archery\n")
    (lists / "trainlist01.txt").write_text("".join(f"{n} {CLASSES.index(n.split('/')[0]) + 1}\n" for n in TRAIN))
    (lists / "testlist01.txt").write_text("\n".join(TEST))
    return root
