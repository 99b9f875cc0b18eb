"""Videos with a few bad packets. Every frame keeps its number: one that is lost shows its neighbour."""

from collections.abc import Iterator, Sequence
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from stoker.base.doubts import doubt
from stoker.base.errors import DataError

LOST = 0
"""In place of a frame's checksum."""

HEADLESS = "starts between keyframes, so what comes before the next one is left out. Cut it at a keyframe"

_MOST_LOST = 0.5  # of all frames
_MOST_LATE = 16
_DAMAGED = "is damaged near frame"


def damage_at(number: int) -> str:
    return (
        f"{_DAMAGED} {number}. From there to the next keyframe, frames may be spoilt or repeat a neighbour; "
        "clips clear of damage are exact. Copy the file again, or cut that part out"
    )


def tell(path: str, reason: str) -> None:
    doubt(path, reason, f"damage in {path}" if reason.startswith(_DAMAGED) else "")


def check_loss(path: str, lost: int, count: int) -> None:
    if lost > _MOST_LOST * count:
        raise DataError(path, f"is damaged: {lost} of its {count} frames cannot be decoded. Download or copy it again")


def with_lost_frames(
    frames: NDArray[Any], times: NDArray[Any], refused: Sequence[int], are_shown: bool
) -> NDArray[Any]:
    """Add a row for each packet that gave no frame, from one that the decoder `refused` up to the next keyframe.

    `are_shown` says that the packets' `times` are those at which they are shown.
    """
    starts = np.append(np.sort(frames["packet"][frames["is_start"]]), len(times))
    spoilt = np.zeros(len(times), bool)
    for packet in refused:
        spoilt[packet : starts[np.searchsorted(starts, packet, "right")]] = True
    spoilt[frames["packet"][frames["packet"] >= 0]] = False
    packets = np.flatnonzero(spoilt)
    for packet in refused if are_shown and len(packets) else ():  # sound frames may come out after spoilt ones
        (near,) = np.nonzero(np.abs(frames["packet"] - packet) <= 2 * _MOST_LATE)
        frames[near] = frames[near[np.argsort(times[frames["packet"][near]], kind="stable")]]
    lost = np.zeros(len(packets), frames.dtype)
    lost["packet"] = packets[np.argsort(times[packets], kind="stable")]
    places = np.searchsorted(np.maximum.accumulate(times[frames["packet"]]), times[lost["packet"]])
    return np.insert(frames, places, lost)


def in_their_places(
    path: str, frames: Iterator[av.VideoFrame], packets: list[int], refused: list[int]
) -> Iterator[av.VideoFrame]:
    """A frame for each of `packets`, from a plain decode that adds to `refused` as it goes."""
    number_of = {packet: number for number, packet in enumerate(packets)}
    waiting: dict[int, av.VideoFrame] = {}  # after damage, a decoder may give sound frames late
    lost, last, is_told = 0, None, False
    for number in range(len(packets)):
        while number not in waiting and len(waiting) <= _MOST_LATE and (frame := next(frames, None)):
            own = number_of.get(-1 if frame.pts is None else frame.pts, -1)
            if own != number and not refused:
                raise not_as_announced(path, number)
            if own >= number:
                waiting[own] = frame
        if is_lost := number not in waiting:
            if not refused or not (last := last or (waiting[min(waiting)] if waiting else None)):
                raise not_as_announced(path, number)
            check_loss(path, lost := lost + 1, len(packets))
        else:
            last = waiting.pop(number)
        if (is_lost or last.is_corrupt) and not is_told:
            tell(path, damage_at(number))
            is_told = True
        yield last
    if not refused and next(frames, None):
        raise not_as_announced(path, len(packets))


def not_as_announced(path: str, number: int) -> DataError:
    return DataError(path, f"is damaged: frame {number} is not what its packets announce. Encode it again")
