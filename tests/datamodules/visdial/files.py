"""Small VisDial downloads, and datamodules on them."""

import json
import shutil

import h5py
import numpy as np

from stoker.datamodules.visdial import VisDial
from tests.commands import REPOSITORY

REFERENCE = REPOSITORY / "tests" / "reference" / "visdial"
QUESTIONS = ["is it a dog", "what's the colour", "is the café open?", " ".join(["very"] * 30)]
ANSWERS = [f"number {number}" for number in range(100)] + ["no, it isn't", "", "yes " * 25]


def visdial(root, **options):
    return VisDial(root, **{"num_workers": 0, "batch_size": 5, "cache": False, **options})


def copy_preprocessed(folder):
    for name in ("visdial_data.h5", "visdial_params.json", "data_img.h5"):
        shutil.copyfile(REFERENCE / name, folder / name)
    return folder


def rewrite(path, name, change):
    """Replace a field by `change(values)`, or remove it when that is None."""
    with h5py.File(path, "a") as file:
        values = change(file[name][:])
        del file[name]
        if values is not None:
            file[name] = values


def with_value(place, value, dtype=None):
    def change(values):
        values = values.astype(dtype or values.dtype)
        values[place] = value
        return values

    return change


def raw_document(split, dialogs=4, answers=ANSWERS):
    """Image ids start at 100 for train, 200 for val and 300 for test, whose dialog i has i + 1 rounds."""
    number = ("train", "val", "test").index(split) + 1
    rng, entries = np.random.default_rng(number), []
    for dialog in range(dialogs):
        rounds = []
        for turn in range(dialog + 1 if split == "test" else 10):
            options, truth = rng.permutation(len(answers))[:100].tolist(), int(rng.integers(100))
            entry = {"question": turn % len(QUESTIONS), "answer": options[truth]}
            if split != "test":
                entry |= {"answer_options": options, "gt_index": truth}
            elif turn == dialog:
                entry = {"question": entry["question"], "answer_options": options}
            rounds.append(entry)
        entries.append({"image_id": 100 * number + dialog, "caption": f"a {split} photo", "dialog": rounds})
    data = {"questions": list(QUESTIONS), "answers": list(answers), "dialogs": entries}
    return {"version": "1.0", "split": split, "data": data}


def write_json(path, value):
    path.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")


def write_raw(folder, splits=("train", "val", "test"), version="1.0"):
    for split in splits:
        write_json(folder / f"visdial_{version}_{split}.json", raw_document(split))
    return folder


def write_regions(path, image_ids, id_field="image_id"):
    """The starter's features, in which every value is the image's id."""
    with h5py.File(path, "w") as file:
        file[id_field] = image_ids
        file["features"] = np.broadcast_to(np.array(image_ids, np.float32)[:, None, None], (len(image_ids), 3, 4))


def text(data, tokens):
    return " ".join(data.info.vocabulary[token] for token in tokens.tolist() if token)
