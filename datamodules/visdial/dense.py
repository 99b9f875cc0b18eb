"""Dense annotations: for one round of a dialog, how relevant each option is."""

from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, BaseModel, Field

import stoker

from ..readers.documents import checked, read_json
from .fields import OPTIONS, ROUNDS, Integers

DENSE = "visdial_1.0_val_dense_annotations.json"


class _Annotation(BaseModel):
    image_id: int
    round_id: Annotated[int, Field(ge=1, le=ROUNDS)]
    gt_relevance: list[Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]] = Field(
        validation_alias=AliasChoices("gt_relevance", "relevance"), min_length=OPTIONS, max_length=OPTIONS
    )


class Dense(NamedTuple):
    """For each dialog, its annotated round from 0 and that round's relevances. Without one, -1 and zeros."""

    path: Path
    rounds: Integers
    relevance: NDArray[np.float32]

    def read(self, dialogs: Integers, num_rounds: Integers) -> dict[str, NDArray[np.generic]]:
        rounds = self.rounds[dialogs]
        if len(late := np.flatnonzero(rounds >= num_rounds)):
            reason = f"field round_id is {rounds[late[0]] + 1} for a dialog of {num_rounds[late[0]]} rounds"
            raise stoker.DataError(self.path, reason)
        return {"dense_round": rounds, "relevance": self.relevance[dialogs]}


def read_dense(path: Path, image_ids: Integers) -> Dense | None:
    """The annotations of these dialogs, or None if the file has none of them."""
    by_image: dict[int, _Annotation] = {}
    for place, entry in enumerate(checked(path, read_json(path), list[_Annotation])):
        if by_image.setdefault(entry.image_id, entry) != entry:
            raise stoker.DataError(path, f"field [{place}].image_id repeats {entry.image_id}; expected each once")
    dense = Dense(path, np.full(len(image_ids), -1), np.zeros((len(image_ids), OPTIONS), np.float32))
    for dialog, image_id in enumerate(image_ids.tolist()):
        if (found := by_image.get(image_id)) is not None:
            dense.rounds[dialog], dense.relevance[dialog] = found.round_id - 1, found.gt_relevance
    return dense if (dense.rounds >= 0).any() else None
