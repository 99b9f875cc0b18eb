"""Checkpoints hold a fingerprint, and rely on what is held out. These values are those of the release 590a566."""

import pytest
import xxhash

from stoker.datamodules.images import Images
from stoker.datamodules.ucf101 import UCF101

ROWS = [(f"{'ab'[n % 2]}/v_x_g{n // 4:02d}_c{n:02d}.gif", "ab"[n % 2], n) for n in range(24)]
TABLES = {
    "folders": None,
    "table": "path,label\n" + "".join(f"{path},{label}\n" for path, label, _ in ROWS),
    "groups": "path,label,group\n" + "".join(f"{path},{label},{n // 3 or ''}\n" for path, label, n in ROWS),
    "stretches": "path,label,start,end\n" + "".join(f"{ROWS[n % 3][0]},{label},{n},{n + 1}\n" for _, label, n in ROWS),
}


@pytest.mark.parametrize(
    ("kind", "layout", "expected"),
    [
        (Images, "folders", "bb144fb354d99130"),
        (Images, "table", "072182a373755b97"),
        (Images, "groups", "c39bfee8f1727f44"),
        (UCF101, "folders", "d39d742d895d97aa"),
        (UCF101, "table", "58a1e1884ebb5ae6"),
        (UCF101, "groups", "033e805d04962ec8"),
        (UCF101, "stretches", "d64d9022378bf757"),
    ],
)
def test_the_fingerprint_and_the_held_out_samples_never_change(tmp_path, kind, layout, expected):
    for path, _, size in ROWS:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(bytes(size))
    if text := TABLES[layout]:
        (tmp_path / "table.csv").write_text(text)
    data = kind(tmp_path, manifest=text and tmp_path / "table.csv")
    val = data.source("val")
    facts = data.open("train").fingerprint(), list(map(val.name, range(len(val))))
    assert xxhash.xxh3_64_hexdigest(repr(facts).encode()) == expected
