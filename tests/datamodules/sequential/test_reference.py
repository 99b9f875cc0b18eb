import json
from pathlib import Path

import numpy as np
import pytest

from stoker.plugins.sequences import Pad, ShiftLabels
from tests.datamodules.sequential.files import module, whole

FOLDER = Path(__file__).parents[2] / "reference" / "sequential"
RECORDINGS = sorted(path.stem for path in FOLDER.glob("*.json"))


def replay(name):
    options = json.loads((FOLDER / f"{name}.json").read_text())
    shift = ShiftLabels("auto" if options["minLabelToOne"] else options["offset"], first=1)
    data = module(
        FOLDER / options["input"],
        [shift, Pad(length="dataset")],
        fields=options.get("fields"),
        target="values" if "fields" in options else "classes",
        val_fraction=0,
        batch_size=options["batchSize"],
    )
    return data, options, dict(np.load(FOLDER / f"{name}.npz"))


@pytest.mark.parametrize("name", RECORDINGS)
def test_batches_match_the_original_loader_with_its_bugs_mended(name):
    data, options, recorded = replay(name)
    offset = options["recorded"]["offset"]
    for indices, frames, targets in zip(recorded["indices"], recorded["data"], recorded["targets"], strict=True):
        batch, rows = data.batch("train", indices - 1), len(indices)
        first, last = recorded["sequences"][indices - 1].T
        np.testing.assert_array_equal(batch["first_row"], first - 1)
        np.testing.assert_array_equal(batch["length"], last - first + 1)
        np.testing.assert_array_equal(batch["data"], frames[:rows].astype(np.float32))
        if options["known_bug"]:  # it applied no offset but 1, and that one to padding too
            targets = (targets[:rows] + offset * (offset != 1)) * batch["mask"].numpy()[..., None]
        np.testing.assert_array_equal(batch["labels"], targets)


@pytest.mark.parametrize("name", ["plain_bs3", "offset1", "to_one_from0", "to_one_from3", "to_one_from_minus1"])
def test_frame_frequencies_match_the_original_where_its_labels_start_at_one(name):
    data, _, recorded = replay(name)
    np.testing.assert_allclose(data.info.frame_class_frequencies, recorded["label_weights"], rtol=1e-6)


def test_frequencies_count_every_class_and_what_the_loss_sees():
    info = replay("weights_from0_unshifted")[0].info
    assert info.classes == [0, 1, 2]
    assert info.frame_class_frequencies == pytest.approx([7 / 27, 9 / 27, 11 / 27])
    assert info.class_frequencies == pytest.approx([2 / 7, 2 / 7, 3 / 7])
    assert info.class_weights == pytest.approx([5 / 7, 5 / 7, 4 / 7])


def test_a_batch_larger_than_the_file_has_only_real_rows():
    assert [len(batch["data"]) for batch in replay("batch_over_n")[0].batches("train")] == [7]


def test_the_original_toy_file_is_cut_by_the_field_that_is_named(real):
    for seq, count in ((None, 2), ("seq", 40)):
        data = module(real / "sequential" / "toydata.h5", fields={"seq": seq}, target="values", val_fraction=0)
        batch = whole(data)
        assert (len(batch["index"]), batch["mask"].sum()) == (count, 200)
