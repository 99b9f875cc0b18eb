"""One split in the original's HDF5 layout, which is also how the cache keeps raw JSON once it is tokenised.

Shapes are checked on opening, and values as they are read. The layout counts words and options from 1.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ..readers import hdf5

ROUNDS = 10
OPTIONS = 100
MAX_DIALOGS = 2_000_000  # v1.0 train has 123,287
MAX_ANSWERS = 5_000_000  # and about 340,000 answers
MAX_WORDS = 256  # in a row; the original keeps 20, or 40 of a caption

Integers = NDArray[np.int64]


def shaped(file: hdf5.File, name: str, *shape: int | str, like: hdf5.Field | None = None) -> hdf5.Field:
    """The field `name` with rows of `shape`, where a word allows any size, and as many rows as `like`."""
    field = file.field(name)
    if len(field.shape) != len(shape) + 1 or any(
        got != size if isinstance(size, int) else got == 0 for got, size in zip(field.shape[1:], shape, strict=True)
    ):
        raise field.error(f"has shape {field.shape}; expected ({', '.join(map(str, ('rows', *shape)))})")
    if like is not None and len(field) != len(like):
        raise field.error(f"has {len(field):,} rows, but {like.name!r} has {len(like):,}")
    return field


def within(values: NDArray[Any], low: int, high: int) -> NDArray[np.bool_]:
    """Which values are whole numbers from `low` to `high`. NaN is not."""
    inside = (values >= low) & (values <= high)
    return inside & (values == np.floor(values)) if values.dtype.kind == "f" else inside


def read_integers(field: hdf5.Field, rows: Integers, low: int, high: int, used: Any = True, hint: str = "") -> Integers:
    """`field[rows]`, which must be whole numbers from `low` to `high` where the mask `used` is set."""
    values = field.gather(rows)
    kind = values.dtype.kind  # only integer types can pass the quick test
    is_above = (kind == "u" and low == 0) or (kind in "iu" and values.min(initial=low) >= low)
    if is_above and values.max(initial=low) <= high:
        return values.astype(np.int64)
    good = within(values, low, high)
    if len(bad := np.argwhere(used & ~good)):
        place = [int(rows[bad[0, 0]]), *bad[0, 1:].tolist()]
        raise field.error(f"has {values[tuple(bad[0])]} at {place}; expected {hint or f'{low} to {high}'}")
    return np.where(good, values, 0).astype(np.int64)


class Sentences:
    """Texts as left-aligned tokens, which are checked as they are read.

    Args:
        tokens: The words, padded with 0.
        lengths: How many each text has.
        lookup: The vocabulary's number for each stored one.
    """

    def __init__(self, tokens: hdf5.Field, lengths: hdf5.Field, lookup: Integers) -> None:
        self.tokens, self.lengths, self.lookup = tokens, lengths, lookup
        if tokens.shape[-1] > MAX_WORDS:
            raise tokens.error(f"has {tokens.shape[-1]:,} words in a row; the limit is {MAX_WORDS}")
        self._spoken_by_length = np.tri(tokens.shape[-1] + 1, tokens.shape[-1], -1, np.bool_)

    def read(self, rows: Integers) -> Integers:
        width, words = self.tokens.shape[-1], len(self.lookup) - 1
        spoken = self._spoken_by_length.take(read_integers(self.lengths, rows, 0, width), 0)
        hint = f"a word from 1 to {words}, as the vocabulary and {self.lengths.name!r} say"
        tokens = read_integers(self.tokens, rows, 0, words, spoken, hint)
        if (tokens != 0).tobytes() != spoken.tobytes():
            tokens = read_integers(self.tokens, rows, 1, words, spoken, hint) * spoken
        return self.lookup.take(tokens)

    def read_into(self, out: NDArray[Any]) -> Integers:
        """Put every sound row of a table in `out`, and return the numbers of the rows that `read` refuses."""
        width, all_lengths = self.tokens.shape[-1], self.lengths.read()
        sound = within(all_lengths, 0, width)
        for start, stop in self.tokens.spans():
            block, tokens = slice(start, stop), self.tokens.read(start, stop)
            spoken = np.arange(width) < all_lengths[block, None]
            sound[block] &= (within(tokens, 1, len(self.lookup) - 1) >= spoken).all(1)
            out[block, :width] = self.lookup.take(np.where(spoken & sound[block, None], tokens, 0).astype(np.int64))
        return np.flatnonzero(~sound)


class SplitFields:
    """One split's dialogs in an HDF5 file.

    Args:
        file: The file.
        suffix: What the names of the split's fields end in, after an underscore.
        lookup: The vocabulary's number for each stored word.
        labelled: Whether the true answers are known. If not, only each last round needs options.
    """

    def __init__(self, file: hdf5.File, suffix: str, lookup: Integers, labelled: bool) -> None:
        first = shaped(file, f"ques_{suffix}", ROUNDS, "words")
        table = shaped(file, f"opt_list_{suffix}", "words")
        for field, limit in ((first, MAX_DIALOGS), (table, MAX_ANSWERS)):
            if len(field) > limit:
                raise field.error(f"has {len(field):,} rows; the limit is {limit:,}")

        def column(name: str, *shape: int | str) -> hdf5.Field:
            return shaped(file, f"{name}_{suffix}", *shape, like=first)

        self.first = first
        self.positions = column("img_pos") if f"img_pos_{suffix}" in file else None
        """Each dialog's row in the features, if they are not in the dialogs' order."""
        self.texts = {
            "caption": Sentences(column("cap", "words"), column("cap_length"), lookup),
            "question": Sentences(first, column("ques_length", ROUNDS), lookup),
            "answer": Sentences(column("ans", ROUNDS, "words"), column("ans_length", ROUNDS), lookup),
        }
        self.table = Sentences(table, shaped(file, f"opt_length_{suffix}", like=table), lookup)
        self._answer_index = column("ans_index", ROUNDS) if labelled else None
        # Files from before v1.0 count rounds for test alone, and keep only the options of its last round.
        self._num_rounds = column("num_rounds") if f"num_rounds_{suffix}" in file or not labelled else None
        only_last = not labelled and file.field(f"opt_{suffix}").shape[1:] == (1, OPTIONS)
        self._options = column("opt", 1 if only_last else ROUNDS, OPTIONS)

    def __len__(self) -> int:
        return len(self.first)

    def read(self, rows: Integers) -> dict[str, Integers]:
        """`options` are rows of `table`, from 1. Past a dialog's last round all is 0, and `answer_ind` is -1."""
        counts = read_integers(self._num_rounds, rows, 1, ROUNDS) if self._num_rounds else np.full(len(rows), ROUNDS)
        real = np.arange(ROUNDS) < counts[:, None]
        asked = real if self._answer_index else np.arange(ROUNDS) == counts[:, None] - 1
        columns = {name: sentences.read(rows) for name, sentences in self.texts.items()}
        columns |= {"options": self._option_rows(rows, asked), "num_rounds": counts}
        if counts.min() < ROUNDS:
            for name in ("question", "answer", "options"):
                columns[name][~real] = 0
        if self._answer_index:
            columns["answer_ind"] = read_integers(self._answer_index, rows, 1, OPTIONS, real) * real - 1
        return columns

    def _option_rows(self, rows: Integers, asked: NDArray[np.bool_]) -> Integers:
        answers, has_all = len(self.table.tokens), self._options.shape[1] == ROUNDS
        hint = f"1 to {answers}, a row of {self.table.tokens.name!r}"
        options = read_integers(self._options, rows, 1, answers, asked[..., None] if has_all else True, hint)
        return options if has_all else np.where(asked[..., None], options, 1)

    def word_counts(self) -> Integers:
        """For each dialog."""
        lengths = [sentences.lengths.read() for sentences in self.texts.values()]
        return np.asarray(np.nan_to_num(np.column_stack(lengths)).sum(1, np.int64))


def write_split(path: Path, suffix: str, fields: Mapping[str, NDArray[Any]]) -> None:
    """Add a split's fields to the file at `path`, and the lengths of those that hold tokens."""
    with h5py.File(path, "a", locking=False) as file:
        for name, values in fields.items():
            file[f"{name}_{suffix}"] = values.astype(np.uint32, copy=False)
            if name in ("cap", "ques", "ans", "opt_list"):
                file[f"{name.removesuffix('_list')}_length_{suffix}"] = np.count_nonzero(values, -1).astype(np.uint32)
