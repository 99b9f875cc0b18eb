"""Whatever is done to a file's bytes, a reader gives a sound value or a `DataError` that names the file."""

import json
import random
from xml.etree import ElementTree

import numpy as np
import pytest

import stoker
from stoker.datamodules.detection.proposal_files import read_collection
from stoker.datamodules.readers.coco_json import read_coco
from stoker.datamodules.readers.lists import read_classes
from stoker.datamodules.readers.matlab import read_mat
from stoker.datamodules.readers.tables import Table
from stoker.datamodules.readers.voc_xml import read_annotation
from tests.datamodules.detection import voc
from tests.datamodules.siftflow.files import opened, t7
from tests.media.test_damaged_files import outcomes

LABELS = np.arange(48, dtype=np.uint8).reshape(6, 8)

pytestmark = pytest.mark.filterwarnings("ignore")  # libraries have their own words for damage


def shuffled(rng, items):
    return rng.sample(list(items), len(items))


def test_torch7_files(tmp_path):
    def read(file):
        splits = [opened(file, cache=False).open("test")]
        return [(split[n]["image"].read(), split[n]["label"].read()) for split in splits for n in range(len(split))]

    content = t7({"test": {"data": np.ones((2, 3, 2, 2), np.uint8), "labels": np.ones((2, 2, 2), np.int16)}})
    for samples in outcomes(tmp_path / "a.t7", content, read, rounds=150):
        assert all(image.shape[1:] == label.shape for image, label in samples)


def test_compressed_matlab_files_are_right_or_refused(tmp_path):
    voc.save_v5(path := tmp_path / "a.mat", {"S": LABELS})
    for found in outcomes(path, path.read_bytes(), lambda file: read_mat(file, ["S"])):
        assert "S" not in found or np.array_equal(found["S"], LABELS)


@pytest.mark.parametrize("save", [voc.scipy.io.savemat, voc.save_v73])
def test_proposal_files(tmp_path, save):
    save(path := tmp_path / "a.mat", voc.collection())
    found = outcomes(
        path, path.read_bytes(), lambda file: [entry for _, entry in read_collection(file, ["c", "a"], [])]
    )
    for entries in found:
        assert len(entries) == 2 and all((entry.boxes[:, 2:] >= entry.boxes[:, :2]).all() for entry in entries)


def test_voc_xml(tmp_path):
    objects = voc.object_xml("cat", [1, 2, 30, 40], "<difficult>1</difficult>") + voc.object_xml("dog", [5, 6, 7, 8])
    text = f"<?xml version='1.0' encoding='utf-8'?><annotation><size><width>90</width></size>{objects}</annotation>"

    def read(file):
        size, objects, fault = read_annotation(str(file))
        if fault:
            raise stoker.DataError(file, fault)
        return size, [own[:3] for own in objects]

    for _, found in outcomes(tmp_path / "a.xml", text.encode(), read):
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
        size, found = read(tmp_path / "a.xml")
        assert (size, sorted(found)) == ((0, 90), [("cat", (1, 2, 30, 40), True), ("dog", (5, 6, 7, 8), False)])


def test_coco_files(tmp_path):
    def read(file):
        return read_coco(file, stoker.Cache(tmp_path / "cache"))

    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": 50, "width": 60} for n in (4, 5)],
        "annotations": [{"image_id": n, "category_id": n - 3, "bbox": [n, 2, 3, 4], "iscrowd": 0} for n in (4, 5)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }
    for index in outcomes(tmp_path / "a.json", json.dumps(document).encode(), read, rounds=200):
        assert index["offsets"][-1] == len(index["boxes"]) and np.isfinite(index["boxes"]).all()
    rng = random.Random(0)
    for number in range(10):
        mixed = {key: [dict(shuffled(rng, o.items())) for o in shuffled(rng, own)] for key, own in document.items()}
        file = tmp_path / f"mixed{number}.json"
        file.write_text(json.dumps(dict(shuffled(rng, mixed.items())), indent=rng.randrange(3)))
        index = read(file)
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
        table.read({title: title for title in ("path", "label") if title in table.header})
        return [[column[row] for column in table.columns.values()] for row in range(len(table.rows))]

    rows, rng = [("a.png", "NA", "1"), ("b c.png", '"x, y; z"', ""), ("é.png", "007", "2")], random.Random(0)
    cells = [("path", "label", "note"), *rows]
    assert all(outcomes(tmp_path / "a.csv", "\n".join(map(",".join, cells)).encode(), read))
    for _ in range(20):
        order, separator = shuffled(rng, range(3)), rng.choice(",;\t")
        lines = (separator.join(row[place] for place in order) for row in [cells[0], *shuffled(rng, rows)])
        (tmp_path / "a.csv").write_bytes(rng.choice(("\n", "\r\n", "\n\n")).join(lines).encode())
        assert sorted(read(tmp_path / "a.csv")) == [["a.png", "NA"], ["b c.png", "x, y; z"], ["é.png", "007"]]
