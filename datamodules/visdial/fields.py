"""One split in the original's HDF5 layout, which is also how the cache keeps raw JSON once it is tokenised.

Shapes are checked on opening, and values as they are read. The layout counts words and options from 1.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from .. import hdf5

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


def require(field: hdf5.Field, rows: Integers, values: NDArray[Any], good: NDArray[np.bool_], expected: str) -> None:
    """Refuse the first of `values`, which are `field[rows]`, that is not `good`."""
    if not good.all():
        first, *rest = np.argwhere(~good)[0].tolist()
        raise field.error(f"has {values[(first, *rest)]} at {[int(rows[first]), *rest]}; expected {expected}")


def all_within(values: NDArray[Any], low: int, high: int) -> bool:
    """The quick test, which only integer types can pass."""
    kind = values.dtype.kind
    above = (kind == "u" and low == 0) or (kind in "iu" and values.min(initial=low) >= low)
    return bool(above and values.max(initial=low) <= high)


def read_integers(field: hdf5.Field, rows: Integers, low: int, high: int) -> Integers:
    values = field.gather(rows)
    if not all_within(values, low, high):
        require(field, rows, values, within(values, low, high), f"{low} to {high}")
    return values.astype(np.int64)


class Sentences:
    """A field of left-aligned tokens with the field of their lengths. `lookup` maps stored ids to the vocabulary's."""

    def __init__(self, tokens: hdf5.Field, lengths: hdf5.Field, lookup: Integers) -> None:
        self.tokens = tokens
        self.lengths = lengths
        self.lookup = lookup
        if tokens.shape[-1] > MAX_WORDS:
            raise tokens.error(f"has {tokens.shape[-1]:,} words in a row; the limit is {MAX_WORDS}")
        self._spoken_by_length = np.tri(tokens.shape[-1] + 1, tokens.shape[-1], -1, np.bool_)

    def read(self, rows: Integers) -> Integers:
        width, words = self.tokens.shape[-1], len(self.lookup) - 1
        spoken = self._spoken_by_length.take(read_integers(self.lengths, rows, 0, width), 0)
        tokens = self.tokens.gather(rows)
        if all_within(tokens, 0, words) and (tokens != 0).tobytes() == spoken.tobytes():
            return self.lookup.take(tokens.astype(np.int64))
        expected = f"a word from 1 to {words}, as the vocabulary and {self.lengths.name!r} say"
        require(self.tokens, rows, tokens, within(tokens, 1, words) >= spoken, expected)
        return self._looked_up(tokens, spoken)

    def read_into(self, out: NDArray[Any]) -> Integers:
        """Put every sound row of a table in `out`, and return the numbers of the rows that `read` refuses."""
        width, all_lengths = self.tokens.shape[-1], self.lengths.read()
        sound = within(all_lengths, 0, width)
        for start, tokens in self.tokens.blocks():
            block = slice(start, start + len(tokens))
            spoken = np.arange(width) < all_lengths[block, None]
            sound[block] &= (within(tokens, 1, len(self.lookup) - 1) >= spoken).all(1)
            out[block, :width] = self._looked_up(tokens, spoken & sound[block, None])
        return np.flatnonzero(~sound)

    def _looked_up(self, tokens: NDArray[Any], spoken: NDArray[np.bool_]) -> Integers:
        return self.lookup.take(np.where(spoken, tokens, 0).astype(np.int64))


class SplitFields:
    """The fields whose names end in `_SUFFIX`. Without `labelled`, only each last round needs options."""

    def __init__(self, file: hdf5.File, suffix: str, lookup: Integers, labelled: bool) -> None:
        first = shaped(file, f"ques_{suffix}", ROUNDS, "words")
        table = shaped(file, f"opt_list_{suffix}", "words")
        for field, limit in ((first, MAX_DIALOGS), (table, MAX_ANSWERS)):
            if len(field) > limit:
                raise field.error(f"has {len(field):,} rows; the limit is {limit:,}")

        def column(name: str, *shape: int | str) -> hdf5.Field:
            return shaped(file, f"{name}_{suffix}", *shape, like=first)

        self.first = first
        self.captions = Sentences(column("cap", "words"), column("cap_length"), lookup)
        self.questions = Sentences(first, column("ques_length", ROUNDS), lookup)
        self.answers = Sentences(column("ans", ROUNDS, "words"), column("ans_length", ROUNDS), lookup)
        self.table = Sentences(table, shaped(file, f"opt_length_{suffix}", like=table), lookup)
        self._answer_index = column("ans_index", ROUNDS) if labelled else None
        # Files from before v1.0 count rounds for test alone, and keep only the options of its last round.
        self._num_rounds = column("num_rounds") if f"num_rounds_{suffix}" in file or not labelled else None
        only_last = not labelled and file.field(f"opt_{suffix}").shape[1:] == (1, OPTIONS)
        self._options = column("opt", 1 if only_last else ROUNDS, OPTIONS)

    def __len__(self) -> int:
        return len(self.first)

    def require_widths_of(self, other: "SplitFields") -> None:
        for name in ("captions", "questions", "answers"):
            own, theirs = getattr(self, name).tokens, getattr(other, name).tokens
            if own.shape[1:] != theirs.shape[1:]:
                raise own.error(f"has shape {own.shape}, so it cannot be joined to {theirs.name!r} of {theirs.shape}")

    def read(self, rows: Integers) -> dict[str, Integers]:
        """`options` are rows of `table`, from 1. Past a dialog's last round all is 0, and `answer_ind` is -1."""
        counts = read_integers(self._num_rounds, rows, 1, ROUNDS) if self._num_rounds else np.full(len(rows), ROUNDS)
        real = np.arange(ROUNDS) < counts[:, None]
        columns = {
            "caption": self.captions.read(rows),
            "question": self.questions.read(rows),
            "answer": self.answers.read(rows),
            "options": self._option_rows(
                rows, real if self._answer_index else np.arange(ROUNDS) == counts[:, None] - 1
            ),
            "num_rounds": counts,
        }
        if counts.min() < ROUNDS:
            for name in ("question", "answer", "options"):
                columns[name][~real] = 0
        if self._answer_index:
            index = self._answer_index.gather(rows)
            require(self._answer_index, rows, index, within(index, 1, OPTIONS) >= real, f"1 to {OPTIONS}")
            columns["answer_ind"] = np.where(real, index, 0).astype(np.int64) - 1
        return columns

    def _option_rows(self, rows: Integers, asked: NDArray[np.bool_]) -> Integers:
        options, answers = self._options.gather(rows), len(self.table.tokens)
        if not all_within(options, 1, answers):
            good = within(options, 1, answers)
            unused = ~asked[..., None] & (options == 0) if options.shape[1] == ROUNDS else False
            require(self._options, rows, options, good | unused, f"1 to {answers}, a row of {self.table.tokens.name!r}")
        return (options if options.shape[1] == ROUNDS else np.where(asked[..., None], options, 1)).astype(np.int64)

    def word_counts(self) -> Integers:
        """For each dialog."""
        lengths = (part.lengths.read() for part in (self.captions, self.questions, self.answers))
        counts: Integers = np.nan_to_num(np.column_stack(list(lengths))).sum(1, np.int64)
        return counts


class Encoded(NamedTuple):
    """A split to write. The first four are left-aligned tokens; `options` and `answer_index` count from 1."""

    captions: NDArray[Any]
    questions: NDArray[Any]
    answers: NDArray[Any]
    table: NDArray[Any]
    options: NDArray[Any]
    num_rounds: NDArray[Any]
    answer_index: NDArray[Any] | None


def write_split(path: Path, suffix: str, split: Encoded, extra: Mapping[str, NDArray[Any]] | None = None) -> None:
    """Add a split to the file at `path`. `extra` fields keep their names and types."""
    fields = {"opt": split.options, "num_rounds": split.num_rounds, "img_pos": np.arange(len(split.options))}
    for name, tokens in (("cap", split.captions), ("ques", split.questions), ("ans", split.answers)):
        fields |= {name: tokens, f"{name}_length": np.count_nonzero(tokens, -1)}
    fields |= {"opt_list": split.table, "opt_length": np.count_nonzero(split.table, -1)}
    if split.answer_index is not None:
        fields["ans_index"] = split.answer_index
    with h5py.File(path, "a", locking=False) as file:
        for name, values in fields.items():
            file[f"{name}_{suffix}"] = values.astype(np.uint32, copy=False)
        file.update(extra or {})
