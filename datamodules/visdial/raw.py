"""The JSON as downloaded (v0.9 and v1.0), tokenised once into the cache.

A cached file numbers words in its own way, so it serves any vocabulary: a lookup maps them as they are read.
"""

import json
import logging
from array import array
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, StrictStr

import stoker

from .. import hdf5
from ..documents import checked, listing, read_json, shown
from .fields import MAX_ANSWERS, MAX_DIALOGS, OPTIONS, ROUNDS, Encoded, Integers, SplitFields, write_split
from .words import UNKNOWN, Words

log = logging.getLogger(__name__)

MAX_CHARACTERS = 10_000  # in one caption, question or answer
_KEPT_WORDS, _KEPT_CAPTION_WORDS = 20, 40
_CACHE_VERSION = 2
_SUFFIX = "raw"

ImageId = Annotated[int, Field(ge=0, lt=2**63)]


class RawFile:
    def __init__(self, path: Path, cache: stoker.Cache) -> None:
        self.path = path
        key = stoker.file_identity(path), _CACHE_VERSION
        self._folder = cache.folder("visdial", key, lambda folder: _tokenise(path, folder))
        self._file = hdf5.File(self._folder / "dialogs.h5")
        self.labelled = f"ans_index_{_SUFFIX}" in self._file

    @cached_property
    def _notes(self) -> dict[str, Any]:
        notes: dict[str, Any] = read_json(self._folder / "notes.json")
        return notes

    def word_counts(self) -> Counter[str]:
        """How often the dialogs say each word. Options do not count."""
        return Counter(self._notes["words"])

    def faults(self) -> dict[int, str]:
        """What is wrong with each dialog that cannot be used."""
        return dict(self._notes["faults"])

    def image_ids(self) -> Integers:
        return self._file.field("image_id").read()

    def fields(self, vocabulary: Sequence[str]) -> SplitFields:
        number_of = {word: number for number, word in enumerate(vocabulary)}
        if UNKNOWN not in number_of:
            raise stoker.DataError(self.path, f"cannot be read with the model's vocabulary, which has no {UNKNOWN}")
        lookup = np.array([0, *(number_of.get(word, number_of[UNKNOWN]) for word in self._notes["words"])], np.int64)
        return SplitFields(self._file, _SUFFIX, lookup, self.labelled)


@dataclass
class _Image:
    image_id: ImageId


Text = Annotated[StrictStr, Field(max_length=MAX_CHARACTERS)]


@dataclass
class _Data:
    questions: Annotated[list[Text], Field(max_length=MAX_ANSWERS, fail_fast=True)]
    answers: Annotated[list[Text], Field(min_length=1, max_length=MAX_ANSWERS, fail_fast=True)]
    dialogs: Annotated[list[_Image], Field(min_length=1, max_length=MAX_DIALOGS, fail_fast=True)]


@dataclass
class _Document:
    data: _Data


class _Fault(Exception):
    """What is wrong with one dialog."""


def _compacted(entry: dict[str, Any]) -> dict[str, Any]:
    """As Python's integers, the options of v1.0 train would take over 4 GB."""
    if isinstance(options := entry.get("answer_options"), list) and len(options) == OPTIONS:
        with suppress(TypeError, OverflowError):
            entry["answer_options"] = array("I", options)
    return entry


class _Indices:
    """What the dialogs refer to, counted from 1 so that 0 is nothing. A faulty dialog is left empty."""

    def __init__(self, dialogs: Sequence[dict[str, Any]], data: _Data) -> None:
        self._limits = {"question": len(data.questions), "answer": len(data.answers), "gt_index": OPTIONS}
        self.labelled = any(
            isinstance(turn, dict) and "gt_index" in turn
            for dialog in dialogs
            if isinstance(dialog.get("dialog"), list)
            for turn in dialog["dialog"]
        )
        self.captions = [""] * len(dialogs)
        self.num_rounds = np.ones(len(dialogs), np.int64)
        self.options = np.zeros((len(dialogs), ROUNDS, OPTIONS), np.uint32)
        self.faults: dict[int, str] = {}
        turns = np.zeros((len(dialogs), ROUNDS, 3), np.int64)
        self.question, self.answer, self.answer_index = turns.transpose(2, 0, 1)
        for number, dialog in enumerate(dialogs):
            try:
                caption, rounds = self._parts(dialog)
                turns[number, : len(rounds)] = [
                    self._turn(turn, place, place == len(rounds) - 1, self.options[number, place])
                    for place, turn in enumerate(rounds)
                ]
                self.captions[number], self.num_rounds[number] = caption, len(rounds)
            except _Fault as fault:
                self.faults[number] = f"field data.dialogs[{number}]{fault}"
        self.options += 1

    def _parts(self, dialog: dict[str, Any]) -> tuple[str, list[Any]]:
        caption, rounds = _member(dialog, "caption", ""), _member(dialog, "dialog", "")
        if not isinstance(caption, str) or len(caption) > MAX_CHARACTERS:
            raise _Fault(f".caption is {shown(caption)}; expected text of at most {MAX_CHARACTERS:,} characters")
        if not isinstance(rounds, list) or not 1 <= len(rounds) <= ROUNDS:
            raise _Fault(f".dialog is {shown(rounds)}; expected a list of 1 to {ROUNDS} rounds")
        return caption, rounds

    def _turn(self, turn: Any, place: int, last: bool, options: NDArray[np.uint32]) -> tuple[int, int, int]:
        where = f".dialog[{place}]"
        if not isinstance(turn, dict):
            raise _Fault(f"{where} is {shown(turn)}; expected a round")
        if self.labelled or last or "answer_options" in turn:
            options[:] = self._options(_member(turn, "answer_options", where), f"{where}.answer_options")
        answered = self.labelled or not last or turn.get("answer") is not None
        return (
            self._index(turn, "question", where),
            self._index(turn, "answer", where) if answered else 0,
            self._index(turn, "gt_index", where) if self.labelled else 0,
        )

    def _index(self, turn: dict[str, Any], name: str, where: str) -> int:
        index = _member(turn, name, where)
        if type(index) is not int or not 0 <= index < self._limits[name]:
            raise _Fault(f"{where}.{name} is {shown(index)}; expected an index from 0 to {self._limits[name] - 1}")
        return index + 1

    def _options(self, options: Any, where: str) -> Any:
        answers = self._limits["answer"]
        if isinstance(options, array) and max(options) < answers:
            return options
        if not isinstance(options, list | array) or len(options) != OPTIONS:
            raise _Fault(f"{where} is {shown(options)}; expected a list of {OPTIONS}")
        place = next(p for p, index in enumerate(options) if type(index) is not int or not 0 <= index < answers)
        raise _Fault(f"{where}[{place}] is {shown(options[place])}; expected an index from 0 to {answers - 1}")


def _member(holder: dict[str, Any], name: str, where: str) -> Any:
    if name not in holder:
        raise _Fault(f"{where} has no field {name!r}. {listing(holder)}")
    return holder[name]


def _tokenise(path: Path, folder: Path) -> None:
    log.info("Tokenising %s. This happens once.", path)
    document = read_json(path, _compacted)
    data = checked(path, document, _Document).data
    indices = _Indices(document["data"]["dialogs"], data)
    del document
    if len(indices.faults) == len(data.dialogs):
        raise stoker.DataError(path, indices.faults[0])
    offered = np.zeros(len(data.answers) + 1, np.bool_)
    for options in indices.options:
        offered[options] = True
    words = Words()
    captions = words.table(indices.captions, np.arange(len(data.dialogs)) + 1, _KEPT_CAPTION_WORDS)
    questions = words.table([f"{text.rstrip('? ')}?" for text in data.questions], indices.question, _KEPT_WORDS)
    answers = words.table(data.answers, indices.answer, _KEPT_WORDS, offered)
    encoded = Encoded(
        captions[1:],
        questions[indices.question],
        answers[indices.answer],
        answers[1:],
        indices.options,
        indices.num_rounds,
        indices.answer_index if indices.labelled else None,
    )
    image_ids = np.array([dialog.image_id for dialog in data.dialogs], np.int64)
    write_split(folder / "dialogs.h5", _SUFFIX, encoded, {"image_id": image_ids})
    (folder / "notes.json").write_text(json.dumps({"words": words.counts, "faults": list(indices.faults.items())}))
