"""The JSON as downloaded (v0.9 and v1.0), tokenised once into the cache.

A cached file numbers words in its own way, so it serves any vocabulary: a lookup maps them as they are read.
"""

import json
import logging
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NotRequired

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, StrictStr, conint, conlist

import stoker

from ..readers import hdf5
from ..readers.documents import checked, read_json, record, without_garbage_collection
from .fields import MAX_ANSWERS, MAX_DIALOGS, OPTIONS, ROUNDS, SplitFields, write_split
from .source import DialogFile
from .words import UNKNOWN, Words

log = logging.getLogger(__name__)

MAX_CHARACTERS = 10_000  # in one caption, question or answer
_KEPT_WORDS, _KEPT_CAPTION_WORDS = 20, 40
_CACHE_VERSION = 3

_Text = Annotated[StrictStr, Field(max_length=MAX_CHARACTERS)]
_Texts = Annotated[list[_Text], Field(min_length=1, max_length=MAX_ANSWERS, fail_fast=True)]
_Images = conlist(record(image_id=conint(ge=0, lt=2**63)), min_length=1, max_length=MAX_DIALOGS)
_Document = record(data=record(questions=_Texts, answers=_Texts, dialogs=Annotated[_Images, Field(fail_fast=True)]))
_Dialog = record(caption=_Text, dialog=conlist(dict, min_length=1, max_length=ROUNDS))


class RawFiles:
    """Dialogs as JSON.

    Args:
        paths: Each split's file.
        cache: For the tokens.
    """

    def __init__(self, paths: Mapping[str, Path], cache: stoker.Cache) -> None:
        self.splits, self._paths, self._cache = list(paths), paths, cache

    def _tokenised(self, split: str) -> Path:
        key = stoker.file_identity(path := self._paths[split]), _CACHE_VERSION
        return self._cache.folder("visdial", key, lambda folder: _tokenise(path, folder))

    def has_labels(self, split: str) -> bool:
        return split != "test" or "ans_index_raw" in hdf5.File(self._tokenised(split) / "dialogs.h5")

    def words(self, splits: Sequence[str], least: int) -> list[str]:
        """`UNK`, then those that the dialogs say at least `least` times, the commonest first. Options do not count."""
        notes = (read_json(self._tokenised(split) / "notes.json") for split in splits)
        counts = sum((Counter(own["words"]) for own in notes), Counter[str]())
        kept = [word for word, count in counts.items() if count >= least and word != UNKNOWN]
        return [UNKNOWN, *sorted(kept, key=lambda word: (-counts[word], word))]

    def open(self, split: str, words: Sequence[str]) -> DialogFile:
        """A split, for a model that knows `words`."""
        path, folder = self._paths[split], self._tokenised(split)
        file, notes = hdf5.File(folder / "dialogs.h5", ["unwritten"]), read_json(folder / "notes.json")
        if not (is_labelled := "ans_index_raw" in file) and split != "test":
            raise stoker.DataError(path, f"has no field 'gt_index' in any round, so it can be test but not {split}")
        if UNKNOWN not in (number_of := {word: number for number, word in enumerate(words, 1)}):
            raise stoker.DataError(path, f"cannot be read with the model's vocabulary, which has no {UNKNOWN}")
        lookup = np.array([0, *(number_of.get(word, number_of[UNKNOWN]) for word in notes["words"])], np.int64)
        fields = SplitFields(file, "raw", lookup, is_labelled)
        return DialogFile(path, fields, np.array(notes["image_ids"], np.int64), dict(notes["faults"]))


def _round_types(questions: int, answers: int, is_labelled: bool) -> list[Any]:
    """What a dialog's earlier rounds must hold, and its last. Without labels, only the last needs options."""
    question, answer, option = (conint(strict=True, ge=0, lt=count) for count in (questions, answers, OPTIONS))
    options = conlist(answer, min_length=OPTIONS, max_length=OPTIONS)
    if is_labelled:
        return [record(question=question, answer=answer, answer_options=options, gt_index=option)] * 2
    earlier = record(question=question, answer=answer, answer_options=NotRequired[options])
    return [earlier, record(question=question, answer=NotRequired[answer | None], answer_options=options)]


def _compacted(entry: dict[str, Any]) -> dict[str, Any]:
    """As Python's integers, the options of v1.0 train would take over 4 GB."""
    if isinstance(options := entry.get("answer_options"), list) and len(options) == OPTIONS:
        with suppress(TypeError, OverflowError):
            entry["answer_options"] = array("I", options)
    return entry


def _read_rounds(path: Path, data: dict[str, Any]) -> tuple[list[str], dict[str, NDArray[Any]], list[tuple[int, str]]]:
    """The captions, the indices in the rounds, and the faults. Indices count from 1. A faulty dialog is left empty."""
    dialogs, faults = data["dialogs"], []
    rounds = (turn for dialog in dialogs if isinstance(dialog.get("dialog"), list) for turn in dialog["dialog"])
    is_labelled = any(isinstance(turn, dict) and "gt_index" in turn for turn in rounds)
    kinds = _round_types(len(data["questions"]), len(data["answers"]), is_labelled)
    keys = {"ques": "question", "ans": "answer"} | ({"ans_index": "gt_index"} if is_labelled else {})
    captions, counts = [""] * len(dialogs), np.ones(len(dialogs), np.int64)
    fields = {name: np.zeros((len(dialogs), ROUNDS), np.int64) for name in keys}
    options = np.zeros((len(dialogs), ROUNDS, OPTIONS), np.uint32)
    for number, dialog in enumerate(dialogs):
        try:
            turns = checked(path, dialog, _Dialog, "data", "dialogs", number)["dialog"]
            for place, turn in enumerate(turns):
                checked(path, turn, kinds[place == len(turns) - 1], "data", "dialogs", number, "dialog", place)
                options[number, place] = turn.get("answer_options", 0)
        except stoker.DataError as error:
            faults.append((number, error.reason))
            continue
        for name, key in keys.items():
            fields[name][number, : len(turns)] = [0 if turn.get(key) is None else turn[key] + 1 for turn in turns]
        captions[number], counts[number] = dialog["caption"], len(turns)
    if len(faults) == len(dialogs):
        raise stoker.DataError(path, faults[0][1])
    return captions, fields | {"opt": np.add(options, 1, out=options), "num_rounds": counts}, faults


@without_garbage_collection()
def _tokenise(path: Path, folder: Path) -> None:
    log.info("Tokenising %s. This happens once.", path)
    data = checked(path, document := read_json(path, _compacted), _Document)["data"]
    captions, fields, faults = _read_rounds(path, document.pop("data"))
    words, offered = Words(), np.zeros(len(data["answers"]) + 1, np.bool_)
    for options in fields["opt"]:
        offered[options] = True
    fields["cap"] = words.table(captions, np.arange(len(captions)) + 1, _KEPT_CAPTION_WORDS)[1:]
    questions = words.table([f"{text.rstrip('? ')}?" for text in data["questions"]], fields["ques"], _KEPT_WORDS)
    answers = words.table(data["answers"], fields["ans"], _KEPT_WORDS, offered)
    fields |= {"ques": questions[fields["ques"]], "ans": answers[fields["ans"]], "opt_list": answers[1:]}
    write_split(folder / "dialogs.h5", "raw", fields)
    notes = {"words": words.counts, "faults": faults, "image_ids": [dialog["image_id"] for dialog in data["dialogs"]]}
    (folder / "notes.json").write_text(json.dumps(notes))
