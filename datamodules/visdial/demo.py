"""Demo data in the original's preprocessed layout.

Each scene has one value for each of ten topics. The features encode them, the caption gives away the first, and
each round asks about one. The question alone narrows 100 options to about 7; only the image settles it.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from .dense import DENSE
from .fields import OPTIONS, ROUNDS, Integers, write_split
from .preprocessed import DIALOGS, FEATURES, PARAMS
from .words import UNKNOWN

_TOPICS = {
    "what animal is it ?": ("a {}", "cat dog horse sheep bird cow bear zebra"),
    "what color is it ?": ("{}", "red green blue black white brown grey yellow"),
    "how many are there ?": ("i see {}", "two three four five six seven eight nine"),
    "where is it ?": ("in a {}", "field barn park garden forest street kitchen zoo"),
    "what is the weather like ?": ("it looks {}", "sunny cloudy rainy snowy foggy windy stormy clear"),
    "what is it doing ?": ("just {}", "eating sleeping running sitting standing jumping drinking playing"),
    "who is with it ?": ("a {}", "boy girl man woman farmer vet child crowd"),
    "what time is it ?": ("about {}", "dawn morning noon afternoon dusk evening night midnight"),
    "what is behind it ?": ("some {}", "trees hills cars houses rocks clouds flowers fences"),
    "what is on the ground ?": ("mostly {}", "grass sand snow mud gravel straw leaves tiles"),
}
_VALUES = 8
_QUESTIONS = list(_TOPICS)
_ANSWERS = [form.format(value) for form, values in _TOPICS.values() for value in values.split()]
_ANSWERS += [f"{hedge} {answer}" for hedge in ("maybe", "not") for answer in _ANSWERS[::4]]
_CAPTIONS = [f"a photo of {answer}" for answer in _ANSWERS[:_VALUES]]
_WORDS = [UNKNOWN, *sorted({word for text in _QUESTIONS + _ANSWERS + _CAPTIONS for word in text.split()})]
_DIALOGS = {"train": 800, "val": 100, "test": 50}


def write_demo(folder: Path) -> None:
    """Fill `folder`, with the same bytes every time."""
    rng = np.random.default_rng(0)
    params: dict[str, object] = {
        "word2ind": {word: number for number, word in enumerate(_WORDS, 1)},
        "ind2word": dict(enumerate(_WORDS, 1)),
    }
    for number, (split, count) in enumerate(_DIALOGS.items(), 1):
        facts = np.arange(ROUNDS) * _VALUES + rng.integers(_VALUES, size=(count, ROUNDS))
        dialogs = _dialogs(facts, split != "test", rng)
        write_split(folder / DIALOGS, split, dialogs)
        features = rng.normal(0, 0.05, (count, ROUNDS * _VALUES))
        features[np.arange(count)[:, None], facts] += 1
        with h5py.File(folder / FEATURES, "a", locking=False) as file:
            file[f"images_{split}"] = features.astype(np.float32)
        image_ids = range(1000 * number, 1000 * number + count)
        params[f"unique_img_{split}"] = [f"{split}/demo_{image_id:012d}.jpg" for image_id in image_ids]
        if split == "val":
            (folder / DENSE).write_text(json.dumps(_dense(dialogs, image_ids)))
    (folder / PARAMS).write_text(json.dumps(params))


def _dialogs(facts: Integers, labelled: bool, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
    """`facts` [N,10] is each scene's true answer on each topic."""
    count, truths = len(facts), rng.permuted(facts, axis=1)
    draws = rng.random((count, ROUNDS, len(_ANSWERS)))
    np.put_along_axis(draws, truths[..., None], -1, -1)
    options = rng.permuted(draws.argsort(-1)[..., :OPTIONS], axis=-1)
    table, captions = _tokens(_ANSWERS, 20), _tokens(_CAPTIONS, 40)[facts[:, 0]]
    questions, answers = _tokens(_QUESTIONS, 20)[truths // _VALUES], table[truths]
    last, rounds = np.full((count, 1), ROUNDS - 1), np.arange(ROUNDS)
    if not labelled:
        last = rng.integers(ROUNDS, size=(count, 1))
        questions[rounds > last], answers[rounds >= last], options[rounds != last] = 0, 0, 0
    fields = {"opt": options + 1, "num_rounds": last[:, 0] + 1, "img_pos": np.arange(count)}
    fields |= {"cap": captions, "ques": questions, "ans": answers, "opt_list": table}
    return fields | ({"ans_index": (options == truths[..., None]).argmax(-1) + 1} if labelled else {})


def _tokens(texts: Sequence[str], width: int) -> NDArray[np.uint32]:
    rows = [[_WORDS.index(word) + 1 for word in text.split()] for text in texts]
    return np.array([row + [0] * (width - len(row)) for row in rows], np.uint32)


def _dense(dialogs: dict[str, NDArray[Any]], image_ids: Sequence[int]) -> list[dict[str, object]]:
    """The true answer is relevant, and the others on its topic a little."""
    entries: list[dict[str, object]] = []
    for dialog, image_id in enumerate(image_ids):
        turn = dialog % ROUNDS
        options = dialogs["opt"][dialog, turn] - 1
        truth = options[dialogs["ans_index"][dialog, turn] - 1]
        relevance = np.where(options == truth, 1.0, 0.2 * (options // _VALUES == truth // _VALUES))
        entries.append({"image_id": image_id, "round_id": turn + 1, "gt_relevance": relevance.tolist()})
    return entries
