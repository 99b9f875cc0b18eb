"""VOC's XML and COCO's JSON, as labelling tools write them."""

import json

import numpy as np
import pytest

import stoker
from stoker.datamodules.readers.voc_xml import read_annotation
from tests.datamodules.detection import voc
from tests.datamodules.siftflow.files import save

BOX = "<bndbox><xmin>11</xmin><ymin>6</ymin><xmax>80</xmax><ymax>40</ymax></bndbox>"


def first_sample(root, body):
    voc.annotate(voc.write_voc(root), "a", body)
    return voc.load(root, proposals="grid").source("test")[0]


@pytest.mark.parametrize(
    "body",
    [
        f"<object><name>cat</name><Difficult>1</Difficult>{BOX}</object>",
        f"<object><name>cat</name><difficult>1</difficult>{BOX}</object>".upper(),
        f"<v:Object xmlns:v='urn:v'><v:name>\n cat </v:name><v:difficult> Yes </v:difficult>{BOX}</v:Object>",
        f"<objects><object name='cat'><is_difficult>1</is_difficult>{BOX.replace('mi', '_Mi')}</object></objects>",
        "<object name='cat' difficult='1'><bndbox xmin='11' ymin='6' xmax='80' ymax='40'/></object>",
    ],
)
def test_tags_are_found_however_they_are_spelt(tmp_path, body):
    sample = first_sample(tmp_path, body)
    assert [sample[f"gt_{key}"].tolist() for key in ("boxes", "labels", "difficult")] == [[[10, 5, 80, 40]], [7], [1]]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f"<object><name>cat</name><dificult>1</dificult>{BOX}</object>", "Is it <difficult>"),
        (f"<objct><name>cat</name>{BOX}</objct>", "passed over"),
        (f"<item><name>cat</name>{BOX}</item>", "passed over"),
        (f"<object><name>cat</name>{BOX}<object><name>dog</name>{BOX}</object></object>", "passed over"),
        (f"<object><name>cat</name>{BOX}{BOX.replace('11', '12')}</object>", "two <xmin>"),
        (voc.object_xml("cat", [-0.9, -0.9, 0.5, 0.5]), "shares"),
    ],
)
def test_an_object_that_would_be_lost_or_misread_is_refused(tmp_path, body, cause):
    with pytest.raises(stoker.DataError, match=rf"a\.xml.*{cause}"):
        first_sample(tmp_path, body)


@pytest.mark.parametrize(
    ("declared", "written", "name"),
    [
        ("gb2312", "gb2312", "安全帽"),
        ("GB2312", "gbk", "貓"),
        ("GBK", "gbk", "安全帽"),
        ("Shift_JIS", "cp932", "ねこ①"),
        ("euc-kr", "euc-kr", "고양이"),
        ("big5", "big5", "貓"),
        ("windows-1252", "cp1252", "café"),
        ("utf-8", "utf-8-sig", "café"),
        ("utf-16", "utf-16", "猫"),
    ],
)
def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, declared, written, name):
    text = f'<?xml version="1.0" encoding="{declared}"?>\n<annotation>{voc.object_xml(name, [1, 2, 3, 4])}</annotation>'
    (tmp_path / "a.xml").write_bytes(text.encode(written))
    assert read_annotation(str(tmp_path / "a.xml")).objects == [(name, (1, 2, 3, 4), False, False)]


@pytest.mark.parametrize(
    "start", ['<?xml version="1.0" encoding="utf-8"?>', '<?xml version="1.0" encoding="hex"?>', ""]
)
def test_xml_in_another_encoding_than_it_declares_is_refused(tmp_path, start):
    (tmp_path / "a.xml").write_bytes(
        f"{start}<annotation>{voc.object_xml('安全帽', [1, 2, 3, 4])}</annotation>".encode("gbk")
    )
    assert read_annotation(str(tmp_path / "a.xml")).fault.startswith("is malformed XML")


@pytest.mark.parametrize("flag", [{"isCrowd": 1}, {"is_crowd": 1}, {"Difficult": 1}, {"attributes": {"difficult": 1}}])
def test_cocos_keys_are_found_however_they_are_spelt(tmp_path, flag):
    save(tmp_path / "a.jpg", np.zeros((30, 30, 3)))
    objects = [{"imageId": 1, "category_id": 1, "BBox": [1, 2, 3, 4], **flag}]
    document = {"images": [{"id": 1, "file_name": "a.jpg"}], "Annotations": objects}
    (tmp_path / "train.json").write_text(json.dumps(document | {"categories": [{"ID": 1, "name": "cat"}]}))
    sample = voc.load(tmp_path, proposals="grid", val_fraction=0).source("train")[0]
    assert (sample["gt_boxes"].tolist(), sample["gt_difficult"].tolist()) == ([[1, 2, 4, 6]], [True])
