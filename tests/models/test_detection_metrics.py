import shutil

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from stoker.models.detection import Small
from stoker.models.detection.metrics import Detections, Objects, average_precision, detect, judge, localized
from tests.datamodules.detection import devkit
from tests.datamodules.detection.voc import load


def found(boxes, classes):
    return Detections(torch.tensor(boxes).float(), -torch.arange(len(boxes)).float(), torch.tensor(classes))


def objects(boxes, classes, difficult):
    return Objects(torch.tensor(boxes).float(), torch.tensor(classes), torch.tensor(difficult).bool())


def test_average_precision_of_a_worked_case():
    # Three of four are found, at precisions 1, 2/4 and 3/5; the envelope lifts the second to 3/5.
    outcomes = np.array([1, -1, 0, -1, 1, 1], np.int8)
    eleven_point, area = average_precision(-np.arange(6.0), outcomes, positives=4)
    assert eleven_point == pytest.approx((3 * 1 + 5 * 0.6) / 11)
    assert area == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert average_precision(np.zeros(0), np.zeros(0, np.int8), 2) == (0, 0)


def test_repeats_are_false_and_difficult_objects_absorb_their_detections():
    easy, hard = [0, 0, 10, 10], [20, 0, 30, 10]
    detections = found([easy, [0, 0, 10, 9], hard, hard, [50, 50, 60, 60], easy], [0, 0, 0, 0, 0, 1])
    assert judge(detections, objects([easy, hard], [0, 0], [0, 1])).tolist() == [1, -1, 0, 0, -1, -1]


def test_an_overlap_of_exactly_half_counts_for_map_and_not_for_corloc():
    truth = objects([[0, 0, 10, 10]] * 2, [0, 1], [0, 0])
    detections = found([[0, 0, 10, 5], [0, 0, 10, 10], [0, 0, 10, 6]], [0, 0, 1])
    assert judge(detections, truth).tolist() == [1, -1, 1]
    assert localized(detections, truth, 3).tolist() == [False, True, False]


def test_suppression_is_for_each_class():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 9], [20, 20, 30, 30]])
    kept = detect(boxes, torch.tensor([[0.9, 0.1], [0.8, 0.7], [0.2, 0.3]]), nms_iou=0.4, limit=5)
    assert kept.classes.tolist() == [0, 0, 1, 1]
    assert kept.scores.tolist() == pytest.approx([0.9, 0.2, 0.7, 0.3])


class NoisyOracle(Small):
    """Right often enough that every rule of the scorer matters."""

    def forward(self, batch):
        generator = torch.Generator().manual_seed(int(batch["index"][0]))
        scores = torch.rand(*batch["roi_mask"].shape, 20, generator=generator)
        for row, (boxes, labels) in enumerate(zip(batch["gt_boxes"], batch["gt_labels"], strict=True)):
            for box, label in zip(boxes[labels >= 0], labels[labels >= 0], strict=True):
                scores[row, :, label] += 0.4 * box_iou(batch["rois"][row], box[None])[:, 0]
        return scores * batch["roi_mask"][..., None]


def test_scores_equal_an_independent_scorer_s_on_the_result_files(tmp_path):
    root = shutil.copytree(load(None).root, tmp_path / "devkit/voc")
    for path in sorted((root / "Annotations").iterdir())[::3]:
        path.write_text(path.read_text().replace("<difficult>0", "<difficult>1", 1))
    data = load(root)
    source, model = data.source("test"), NoisyOracle(data.info, nms_iou=0.7)
    batch = data.batch("test", range(len(source)))
    scores = model.score(model.evaluate(batch))
    results = model.write_predictions({**model.predict(batch), "index": batch["index"]}, source, tmp_path)
    expected = devkit.score(root, results, data.info.classes)
    assert all(0.1 < value < 0.95 for value in expected.values())
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
