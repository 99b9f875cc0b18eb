"""Decoding chosen frames: start at a keyframe, skip what nothing refers to, and check the result against the index.

Where the index came from a plain decode, each frame must have that decode's checksum. Where it came from the
packets, each packet must have its own. If seeking ever fails, the rest comes from a plain decode, so a strange
file costs time and never exactness.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from stoker.base.errors import DataError
from stoker.media.video_damage import LOST, in_their_places, not_as_announced
from stoker.media.video_index import Packet, VideoIndex, checksum, data_packets, in_runs, load, opened, plain_decode
from stoker.storage.access import open_bytes
from stoker.storage.cache import Cache

_PACKETS_BEFORE_CLIP = 2  # decoded in full: a packed B-frame travels in the packet before its own
_WORTH_A_SEEK = 12  # packets


def decode(path: str, index: VideoIndex, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
    """The frames with these ascending, distinct numbers."""
    done = 0
    with suppress(DataError):
        for frame in decode_by_seeking(path, index, numbers):
            done += 1
            yield frame
    if done == len(numbers):
        return
    wanted = set(numbers[done:])
    for number, frame in enumerate(itertools.islice(_from_start(path, index), numbers[-1] + 1)):
        if number in wanted:
            done += 1
            yield frame
    if done < len(numbers):
        raise DataError(path, f"has no frame {numbers[done]}. It is damaged, or it changed while it was read")


def _from_start(path: str, index: VideoIndex) -> Iterator[av.VideoFrame]:
    """A plain decode, in which frames that are lost keep their places."""
    refused = index.frames["packet"][index.frames["checksum"] == LOST].tolist() if not index.pictures else []
    frames = plain_decode(path, refused)
    if not (index.pictures or refused):
        return frames
    return in_their_places(path, frames, index.frames["packet"].tolist(), refused)


def decode_by_seeking(path: str, index: VideoIndex, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
    """Like `decode`, but it stops at the first frame that it cannot vouch for."""
    if index.pictures:
        with suppress(OSError), open_bytes(path) as file:
            yield from index.pictures.decode(file, numbers)
        return
    with opened(path, index.container) as (container, stream):
        for turn, (first_packet, run) in enumerate(_runs(index, numbers)):
            expected = index.frames[run].tolist()
            if any(known == LOST for _, known, _ in expected):
                return
            packets = _packets_from(container, stream, index, first_packet, rewind=turn > 0)
            for frame in _frames(stream, packets, {packet for packet, _, _ in expected}):
                packet, known, _ = expected[0]
                if frame.pts != packet:
                    continue
                if checksum(frame) != known:
                    return
                yield frame
                del expected[0]
                if not expected:
                    break
            else:
                return


@functools.lru_cache(maxsize=256)
def verify(identity: tuple[str, int, int, int], cache: Cache | None) -> None:
    """Hold an index that came from the packets against a plain decode, frame by frame."""
    path, index = identity[0], load(identity, cache)
    if not index.pictures:
        return
    sought = decode_by_seeking(path, index, range(len(index.frames)))
    for number, plain in enumerate(_from_start(path, index)):
        own = next(sought, None)  # None once it has met damage, from where on clips come from a plain decode
        if own is not None and checksum(own) != checksum(plain):
            raise not_as_announced(path, number)


def seeks_exactly(path: str, index: VideoIndex, spots: int = 5) -> bool:
    """Whether seeking to a few frames gives what a fresh plain decode gives, in every plane."""
    numbers = set(np.linspace(0, len(index.frames) - 1, spots).astype(int).tolist())
    for number, plain in enumerate(_from_start(path, index)):
        if number in numbers and not plain.is_corrupt and plain.pts == index.frames["packet"][number]:
            sought = [frame.to_ndarray(format="rgb24") for frame in decode_by_seeking(path, index, [number])]
            if not np.array_equal(sought, [plain.to_ndarray(format="rgb24")]):
                return False
    return True


def _runs(index: VideoIndex, numbers: Sequence[int]) -> list[tuple[int, list[int]]]:
    """The frames in groups, each with the packet to decode it from."""
    packet_of = index.frames["packet"]
    # By frame number, so that an open GOP's leading frames come from the keyframe before.
    starts = np.flatnonzero(index.frames["is_start"])
    from_packet = np.concatenate([[0], packet_of[starts]])[np.searchsorted(starts, numbers, "right")]
    runs: list[tuple[int, list[int]]] = []
    for number, packet in zip(numbers, from_packet.tolist(), strict=True):
        if not runs or packet > packet_of[runs[-1][1][-1]] + _WORTH_A_SEEK:
            runs.append((packet, []))
        runs[-1][1].append(number)
    return runs


def _packets_from(
    container: InputContainer, stream: VideoStream, index: VideoIndex, first: int, rewind: bool
) -> Iterator[Packet]:
    """The packets from number `first` on, with their numbers as `pts`."""
    packets, number = data_packets(container, stream), 0
    if first or rewind:
        packets, number = _seek(container, stream, index, first)
    runs = in_runs(itertools.islice(packets, first - number, None))
    for position, packet in enumerate(itertools.chain.from_iterable(runs), first):
        packet.pts = position
        yield packet


def _seek(
    container: InputContainer, stream: VideoStream, index: VideoIndex, first: int
) -> tuple[Iterator[Packet], int]:
    """Packets from `first` or earlier, and the number that they start at. None if no seek lands there."""
    known = index.packets
    # Containers seek by different clocks and may land late, so the start of the file is the second try.
    for time in (known["time"][first], known["time"].min() - 1):
        container.seek(int(time), stream=stream)
        packets = data_packets(container, stream)
        if (landed := next(packets, None)) is None:
            continue
        before = known[: first + 1]
        (matches,) = np.nonzero((before["position"] == landed.pos) & (before["size"] == landed.size))
        if len(matches):
            return itertools.chain([landed], packets), int(matches[0])
    return iter(()), 0


def _frames(stream: VideoStream, packets: Iterator[Packet], wanted: set[int]) -> Iterator[av.VideoFrame]:
    codec = stream.codec_context
    needed = {packet - before for packet in wanted for before in range(_PACKETS_BEFORE_CLIP + 1)}
    last = max(wanted)  # what follows it pushes it out of the decoder, and must not be skipped
    for packet in packets:
        codec.skip_frame = "DEFAULT" if packet.pts in needed or (packet.pts or 0) > last else "NONREF"
        try:
            yield from codec.decode(packet)
        except av.InvalidDataError:  # after a seek, an open GOP's leading frames lack what they refer to
            continue
    yield from codec.decode(None)
