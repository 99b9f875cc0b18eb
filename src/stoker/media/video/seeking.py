"""Decoding chosen frames of a video that was decoded whole once: seek to a keyframe, and compare checksums."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.stream import VideoStream
from numpy.typing import NDArray

from stoker.media.video.container import Packet, checksum, container_of, data_packets, opened

FRAME = np.dtype([("packet", "<i8"), ("checksum", "<u8"), ("is_start", "?")])
_PACKETS_BEFORE_CLIP = 2  # decoded in full: a packed B-frame travels in the packet before its own
_WORTH_A_SEEK = 12  # packets


class SeekTable(NamedTuple):
    """What a plain decode found: a `PACKET` for each packet, and a `FRAME` for each frame."""

    container: str
    packets: NDArray[Any]
    frames: NDArray[Any]

    @property
    def of_frames(self) -> NDArray[np.int64]:
        """The packet that gives each frame."""
        return self.frames["packet"]

    def decode(self, path: str, numbers: Sequence[int]) -> Iterator[av.VideoFrame]:
        """The frames with these ascending, distinct numbers. It stops at the first that is not a plain decode's."""
        with opened(path, self.container) as stream:
            for turn, (first, run) in enumerate(self.runs(numbers)):
                expected = self.frames[run].tolist()
                packets = self._seek(stream, first) if first or turn else data_packets(stream)
                for frame in _frames(stream, packets, first, {packet for packet, _, _ in expected}):
                    if frame.pts == expected[0][0]:
                        if checksum(frame) != expected.pop(0)[1]:
                            return
                        yield frame
                    if not expected:
                        break
                else:
                    return

    def runs(self, numbers: Sequence[int]) -> list[tuple[int, list[int]]]:
        """The frames in groups, each with the packet to decode it from."""
        packet_of = self.of_frames
        # By frame number, so that an open GOP's leading frames come from the keyframe before.
        starts = np.flatnonzero(self.frames["is_start"])
        from_packet = np.concatenate([[0], packet_of[starts]])[np.searchsorted(starts, numbers, "right")]
        runs: list[tuple[int, list[int]]] = []
        for number, packet in zip(numbers, from_packet.tolist(), strict=True):
            if not runs or packet > packet_of[runs[-1][1][-1]] + _WORTH_A_SEEK:
                runs.append((packet, []))
            runs[-1][1].append(number)
        return runs

    def _seek(self, stream: VideoStream, first: int) -> Iterator[Packet]:
        """The packets from number `first` on, or none if no seek lands there or earlier."""
        times, before = self.packets["time"], self.packets[: first + 1]
        # Containers seek by different clocks and may land late, so the start of the file is the second try.
        for time in (times[first], times.min() - 1):
            container_of(stream).seek(int(time), stream=stream)
            packets = data_packets(stream)
            if (landed := next(packets, None)) is not None:
                (matches,) = np.nonzero((before["position"] == landed.pos) & (before["size"] == landed.size))
                if len(matches):
                    return itertools.islice(itertools.chain([landed], packets), first - int(matches[0]), None)
        return iter(())


def _frames(stream: VideoStream, packets: Iterator[Packet], first: int, wanted: set[int]) -> Iterator[av.VideoFrame]:
    """Decode the `wanted` packets and those that others refer to. A frame has its packet's number as `pts`."""
    codec = stream.codec_context
    needed = {packet - before for packet in wanted for before in range(_PACKETS_BEFORE_CLIP + 1)}
    last = max(wanted)  # what follows it pushes it out of the decoder, and must not be skipped
    for number, packet in enumerate(packets, first):
        packet.pts, codec.skip_frame = number, "DEFAULT" if number in needed or number > last else "NONREF"
        with suppress(av.InvalidDataError):  # after a seek, an open GOP's leading frames lack what they refer to
            yield from codec.decode(packet)
    yield from codec.decode(None)
