"""Each parser of Stoker's own gives the right value or a `DataError`, whatever is done to a small file."""

import contextlib
import io
import json
import random
from xml.etree import ElementTree

import numpy as np
import PIL.Image
import pytest

import stoker
from stoker.datamodules.classification.table import Table
from stoker.datamodules.detection import coco_json, proposal_files, voc_xml
from stoker.datamodules.lists import read_classes
from stoker.datamodules.matlab import read_mat
from stoker.datamodules.pictures import Pictures
from stoker.datamodules.siftflow.labels import Numbering
from stoker.datamodules.siftflow.source import Scenes
from stoker.datamodules.siftflow.torch_file import TorchFile
from stoker.media import exif, video_index
from tests.datamodules.detection import voc
from tests.datamodules.siftflow.files import t7
from tests.media.test_images import LABELS, PIXELS
from tests.videos import write_video

ROUNDS = 120
_NUMBERS = (b"\0\0\0\0", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\0\0\0\x80", b"\1\0\0\0", b"-1", b"1e999", b'"')

pytestmark = pytest.mark.filterwarnings("ignore")  # libraries have their own words for damage


def damaged(content, rounds=ROUNDS, within=None):
    """With a bit flipped, an odd number written, the end cut off, or a part removed, repeated or moved."""
    rng = random.Random(0)
    for _ in range(rounds):
        changed, at = bytearray(content), rng.randrange(within or len(content))
        part = slice(at, at + rng.choice((1, 2, 4, 8, 40)))
        match rng.randrange(8):
            case 0 | 1:
                changed[at] ^= 1 << rng.randrange(8)
            case 2 | 3:
                number = rng.choice(_NUMBERS)
                changed[at : at + len(number)] = number
            case 4:
                del changed[at:]
            case 5:
                del changed[part]
            case 6:
                changed[at:at] = content[part]
            case _:
                del changed[part]
                changed[(to := rng.randrange(len(content))) : to] = content[part]
        yield bytes(changed)


def outcomes(path, content, read, **options):
    """What is read from the damaged files that are not refused by name. Some must be refused."""
    found, refusals = [], 0
    for number, changed in enumerate(damaged(content, **options)):
        (file := path.with_stem(f"{number}")).write_bytes(changed)
        try:
            found.append(read(file))
        except stoker.DataError as error:
            assert error.file == str(file)
            refusals += 1
    assert refusals
    return found


def shuffled(rng, items):
    return rng.sample(list(items), len(items))


def test_torch7_files(tmp_path):
    def read(file):
        layout = TorchFile(file)
        numbering = Numbering(layout.legend, layout.legend.classes, file)
        splits = [Scenes(layout.pairs(name), numbering, None, Pictures(), None) for name in layout.splits()]
        return [(split[n]["image"].read(), split[n]["label"].read()) for split in splits for n in range(len(split))]

    content = t7({"test": {"data": np.ones((2, 3, 2, 2), np.uint8), "labels": np.ones((2, 2, 2), np.int16)}})
    for samples in outcomes(tmp_path / "a.t7", content, read, rounds=400):
        assert all(image.shape[1:] == label.shape for image, label in samples)


def test_compressed_matlab_files_are_right_or_refused(tmp_path):
    voc.save_v5(path := tmp_path / "a.mat", {"S": LABELS})
    for found in outcomes(path, path.read_bytes(), lambda file: read_mat(file, ["S"])):
        assert not found or np.array_equal(found["S"], LABELS)


@pytest.mark.parametrize("save", [voc.scipy.io.savemat, voc.save_v73])
def test_proposal_files(tmp_path, save):
    class Listing:
        ids, subset = ["c", "a"], "test"

    save(path := tmp_path / "a.mat", voc.collection())
    found = outcomes(
        path, path.read_bytes(), lambda file: list(proposal_files.read_collection(file, Listing, [], file))
    )
    for entries in found:
        assert len(entries) == 2 and all((entry.boxes[:, 2:] >= entry.boxes[:, :2]).all() for entry in entries)


def test_voc_xml(tmp_path):
    objects = voc.object_xml("cat", [1, 2, 30, 40], "<difficult>1</difficult>") + voc.object_xml("dog", [5, 6, 7, 8])
    text = f"<?xml version='1.0' encoding='utf-8'?><annotation><size><width>90</width></size>{objects}</annotation>"
    for _, found in outcomes(tmp_path / "a.xml", text.encode(), voc_xml.read_annotation):
        assert len(found) == 2
    rng = random.Random(0)
    for _ in range(30):
        root = ElementTree.fromstring(text)
        for node in root.iter():
            node[:] = shuffled(rng, node)
        for node in root.iter():
            node.tag = rng.choice(("", "{urn:a}")) + rng.choice((str.lower, str.upper, str.title))(node.tag)
            node.text = rng.choice(("{}", "\n  {}\t")).format(node.text or "")
        (tmp_path / "a.xml").write_bytes(ElementTree.tostring(root, rng.choice(("utf-8", "utf-16"))))
        size, found = voc_xml.read_annotation(tmp_path / "a.xml")
        assert (size, sorted(found)) == ((0, 90), [("cat", (1, 2, 30, 40), True), ("dog", (5, 6, 7, 8), False)])


def test_coco_files(tmp_path):
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": 50, "width": 60} for n in (4, 5)],
        "annotations": [{"image_id": n, "category_id": n - 3, "bbox": [n, 2, 3, 4], "iscrowd": 0} for n in (4, 5)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }
    for index in outcomes(tmp_path / "a.json", json.dumps(document).encode(), coco_json._index, rounds=300):
        assert index["offsets"][-1] == len(index["boxes"]) and np.isfinite(index["boxes"]).all()
    rng = random.Random(0)
    for _ in range(10):
        mixed = {key: [dict(shuffled(rng, o.items())) for o in shuffled(rng, own)] for key, own in document.items()}
        (tmp_path / "a.json").write_text(json.dumps(dict(shuffled(rng, mixed.items())), indent=rng.randrange(3)))
        index = coco_json._index(tmp_path / "a.json")
        found = zip(index["files"], index["names"][index["name_of"]], index["boxes"][:, 0], strict=True)
        assert sorted(found) == [("4.jpg", "cat", 4), ("5.jpg", "dog", 5)]


def test_class_lists(tmp_path):
    rows, rng = ["0 sky", "1 traffic light", "7 forêt", "# note", ""], random.Random(0)
    for found in outcomes(tmp_path / "a.txt", "\n".join(["id,name", *rows]).encode(), read_classes):
        assert len({row.value for row in found}) == len({row.name for row in found}) == len(found) > 0
    for _ in range(30):
        (tmp_path / "a.txt").write_bytes(rng.choice(("\n", "\r\n", "\r")).join(shuffled(rng, rows)).encode("utf-8-sig"))
        assert [row[1:3] for row in read_classes(tmp_path / "a.txt")] == [
            (0, "sky"),
            (1, "traffic light"),
            (7, "forêt"),
        ]


def test_tables(tmp_path):
    def read(file):
        table = Table(file, ["path", "label"])
        return [[column(row) for column in table.columns.values()] for row in range(len(table.rows))]

    rows, rng = [("a.png", "NA", "1"), ("b c.png", '"x, y; z"', ""), ("é.png", "007", "2")], random.Random(0)
    cells = [("path", "label", "note"), *rows]
    assert all(outcomes(tmp_path / "a.csv", "\n".join(map(",".join, cells)).encode(), read))
    for _ in range(20):
        order, separator = shuffled(rng, range(3)), rng.choice(",;\t")
        lines = (separator.join(row[place] for place in order) for row in [cells[0], *shuffled(rng, rows)])
        (tmp_path / "a.csv").write_bytes(rng.choice(("\n", "\r\n", "\n\n")).join(lines).encode())
        assert sorted(read(tmp_path / "a.csv")) == [["a.png", "NA"], ["b c.png", "x, y; z"], ["é.png", "007"]]


def tags(order, orientation):
    found = PIL.Image.Exif()
    found.endian = order
    found.update({0x010F: "maker", 0x0112: orientation, 0x0131: "software"})
    return found.tobytes()


@pytest.mark.parametrize("order", "<>")
def test_exif(order):
    assert [exif.orientation(tags(order, value)) for value in range(10)] == [1, *range(1, 9), 1]
    assert {1, 6} <= set(map(exif.orientation, damaged(tags(order, 6), 1000))) <= set(range(1, 9))


def test_a_jpeg_with_a_damaged_header_has_pillows_pixels(tmp_path):
    def read(file):
        pixels = stoker.Image.open(file).read().permute(1, 2, 0)
        with contextlib.suppress(OSError), PIL.Image.open(file) as image:
            return np.abs(pixels.numpy() - np.asarray(image.convert("RGB"), int)).mean()
        return 0

    PIL.Image.fromarray(PIXELS).save(content := io.BytesIO(), "JPEG", exif=tags("<", 6), dpi=(72, 72))
    content = content.getvalue()
    assert max(outcomes(tmp_path / "a.jpg", content, read, rounds=300, within=content.index(b"\xff\xda") + 14)) < 1


@pytest.mark.parametrize(("suffix", "mode"), [("png", "P"), ("tif", "I;16"), ("tif", "P"), ("gif", "P"), ("bmp", "P")])
def test_other_images_and_masks(tmp_path, suffix, mode):
    def read(file):
        image, mask = stoker.Image.open(file, upright=True), stoker.Mask.open(file)
        return image.size == image.read().shape[1:] and len(mask.palette) % 3 == 0 and mask.read().ndim == 2

    image = PIL.Image.fromarray(LABELS[::8, ::8].astype(np.uint16) if mode == "I;16" else PIXELS[::8, ::8])
    (image.quantize(4) if mode == "P" else image).save(path := tmp_path / f"a.{suffix}")
    assert all(outcomes(path, path.read_bytes(), read, within=min(path.stat().st_size, 130)))


def test_the_bytes_of_a_video_index(tmp_path):
    whole = video_index.build(str(write_video(tmp_path / "a.avi", 4))).to_bytes()
    for changed in damaged(whole):
        index = video_index.VideoIndex.from_bytes(changed)
        assert (index.to_bytes() if index else None) == (whole if changed == whole else None)


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mpeg4"), ("a.mp4", "libx264")])
def test_a_damaged_video_has_every_frame_that_it_announces(tmp_path, name, codec):
    def read(file):
        video = stoker.Video.open(file)
        return video.read().shape == video.shape and len(video.times()) == video.length

    path = write_video(tmp_path / name, 8, codec, {"g": "4", "bf": "1"}, size=(16, 16))
    assert all(outcomes(path, path.read_bytes(), read))
