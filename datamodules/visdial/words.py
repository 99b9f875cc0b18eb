"""From text to words, with NLTK's Treebank tokeniser, which needs no download."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .fields import Integers

UNKNOWN = "UNK"

# How quotes and full stops are split depends on what is around them. For these pieces it does not.
_SELF_CONTAINED = re.compile(r"\w+(?:['-]\w+)?[,?]?")


class Words:
    """Tokenises texts, and numbers their words from 1 in the order that they are met."""

    def __init__(self) -> None:
        from nltk.tokenize import NLTKWordTokenizer  # takes seconds to import, and most runs find the cache

        self._tokenize = NLTKWordTokenizer().tokenize
        self._piece = cache(lambda piece: self._tokenize(piece) if _SELF_CONTAINED.fullmatch(piece) else None)
        self._numbers: dict[str, int] = {}
        self.counts: dict[str, int] = {}

    def split(self, text: str) -> list[str]:
        """What NLTK gives. It is slow, so where that is safe it sees each distinct piece between spaces only once."""
        text = unicodedata.normalize("NFC", text)
        pieces = [self._piece(piece) for piece in text.split(" ") if piece]
        return list(self._tokenize(text)) if None in pieces else [word for piece in pieces for word in piece or ()]

    def table(self, texts: Sequence[str], said: Integers, width: int, offered: Any = False) -> NDArray[np.uint32]:
        """Row i + 1 is text i, if `said` lists that row or the mask `offered` has it. Only `said` adds to `counts`."""
        table = np.zeros((len(texts) + 1, width), np.uint32)
        uses = np.bincount(said.ravel(), minlength=len(table))
        for row in (np.flatnonzero(((uses > 0) | offered)[1:]) + 1).tolist():
            words, times = self.split(texts[row - 1]), int(uses[row])
            for word in words:
                self.counts[word] = self.counts.get(word, 0) + times
            numbers = [self._numbers.setdefault(word, len(self._numbers) + 1) for word in words][:width]
            table[row, : len(numbers)] = numbers
        return table
