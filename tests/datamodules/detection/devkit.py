"""A plain scorer of result files, by the rules of the VOC devkit. It shares no code with Stoker's."""

from fractions import Fraction
from xml.etree import ElementTree


def objects_of(root, image, name):
    return [
        (
            [float(node.findtext(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")],
            node.findtext("difficult") == "1",
        )
        for node in ElementTree.parse(root / f"Annotations/{image}.xml").findall("object")
        if node.findtext("name") == name
    ]


def overlap(a, b):
    """Of boxes whose corners are both inside."""
    width, height = (max(min(a[n + 2], b[n + 2]) - max(a[n], b[n]) + 1, 0) for n in (0, 1))
    areas = sum((box[2] - box[0] + 1) * (box[3] - box[1] + 1) for box in (a, b))
    return width * height / (areas - width * height)


def precisions(verdicts, positives):
    """The 11-point average and the area, from booleans in order of confidence."""
    curve, true = [], 0
    for rank, verdict in enumerate(verdicts, 1):
        true += verdict
        curve.append((Fraction(true, positives), true / rank))

    def best(recall):
        return max((precision for reached, precision in curve if reached >= recall), default=0)

    area = sum(best(Fraction(found, positives)) for found in range(1, positives + 1)) / positives
    return sum(best(Fraction(tenth, 10)) for tenth in range(11)) / 11, area


def ranked(path):
    rows = [row.split() for row in path.read_text().splitlines()]
    return [(image, list(map(float, box))) for image, _, *box in sorted(rows, key=lambda row: -float(row[1]))]


def score(root, results, classes):
    images, table = (root / "ImageSets/Main/test.txt").read_text().split(), []
    for name in classes:
        truth = {image: objects_of(root, image, name) for image in images}
        counts = {image: sum(not difficult for _, difficult in truth[image]) for image in images}
        if not (present := [image for image in images if counts[image]]):
            continue
        verdicts, claimed, best_overlap = [], set(), {}
        for image, box in ranked(results / f"comp3_det_test_{name}.txt"):
            overlaps = [overlap(box, other) for other, _ in truth[image]] or [0]
            most = max(overlaps)
            best_overlap.setdefault(image, most)
            nearest = overlaps.index(most)
            if most < 0.5:
                verdicts.append(False)
            elif not truth[image][nearest][1]:
                verdicts.append((image, nearest) not in claimed)
                claimed.add((image, nearest))
        order = [image for image, _ in ranked(results / f"comp1_cls_test_{name}.txt")]
        classified = [image in present for image in order if image in present or not truth[image]]
        corloc = sum(best_overlap[image] > 0.5 for image in present) / len(present)
        table.append((corloc, *precisions(verdicts, sum(counts.values())), *precisions(classified, len(present))))
    names = ("corloc", "map", "map_area", "classification_map", "classification_map_area")
    return {name: sum(column) / len(table) for name, column in zip(names, zip(*table, strict=True), strict=True)}
