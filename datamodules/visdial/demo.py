"""Demo data in the original's preprocessed layout.

Each scene has one value for each of ten topics. The features encode them, the caption gives away the first, and
each round asks about one. The question alone narrows 100 options to about 7; only the image settles it.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from .fields import OPTIONS, ROUNDS, Encoded, Integers, write_split
from .layout import DENSE, DIALOGS, FEATURES, PARAMS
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
_ANSWERS += [f"{doubt} {answer}" for doubt in ("maybe", "not") for answer in _ANSWERS[::4]]
_CAPTIONS = [f"a photo of {answer}" for answer in _ANSWERS[:_VALUES]]
_WORDS = [UNKNOWN, *sorted({word for text in _QUESTIONS + _ANSWERS + _CAPTIONS for word in text.split()})]
_DIALOGS = {"train": 800, "val": 100, "test": 50}


def write_demo(folder: Path) -> None:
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


def _dialogs(facts: Integers, labelled: bool, rng: np.random.Generator) -> Encoded:
    """`facts` [N,10] is each scene's true answer on each topic."""
    count, truths = len(facts), rng.permuted(facts, axis=1)
    draws = rng.random((count, ROUNDS, len(_ANSWERS)))
    np.put_along_axis(draws, truths[..., None], -1, -1)
    options = rng.permuted(draws.argsort(-1)[..., :OPTIONS], axis=-1)
    table, captions = _tokens(_ANSWERS, 20), _tokens(_CAPTIONS, 40)[facts[:, 0]]
    questions, answers = _tokens(_QUESTIONS, 20)[truths // _VALUES], table[truths]
    if labelled:
        answer_index = (options == truths[..., None]).argmax(-1) + 1
        return Encoded(captions, questions, answers, table, options + 1, np.full(count, ROUNDS), answer_index)
    last, rounds = rng.integers(ROUNDS, size=(count, 1)), np.arange(ROUNDS)
    questions[rounds > last], answers[rounds >= last], options[rounds != last] = 0, 0, 0
    return Encoded(captions, questions, answers, table, options + 1, last[:, 0] + 1, None)


def _tokens(texts: Sequence[str], width: int) -> NDArray[np.uint32]:
    rows = [[_WORDS.index(word) + 1 for word in text.split()] for text in texts]
    return np.array([row + [0] * (width - len(row)) for row in rows], np.uint32)


def _dense(dialogs: Encoded, image_ids: Sequence[int]) -> list[dict[str, object]]:
    """The true answer is relevant, and the others on its topic a little."""
    assert dialogs.answer_index is not None
    entries: list[dict[str, object]] = []
    for dialog, image_id in enumerate(image_ids):
        turn = dialog % ROUNDS
        options = dialogs.options[dialog, turn] - 1
        truth = options[dialogs.answer_index[dialog, turn] - 1]
        relevance = np.where(options == truth, 1.0, 0.2 * (options // _VALUES == truth // _VALUES))
        entries.append({"image_id": image_id, "round_id": turn + 1, "gt_relevance": relevance.tolist()})
    return entries
