"""MPEG-4 part 2, as Xvid, DivX and FFmpeg write it.

A packed stream carries a B-frame in the packet before its own, where a stub stands in for it. A picture that is
marked as not coded gives no frame.
"""

import functools
import re
from collections.abc import Iterable, Iterator

from stoker.media.video.bitstreams.syntax import NO_FRAME, Bits, Picture, UnsureError, require

_CODE = b"\0\0\1"
_PICTURE, _GROUP, _USER_DATA = b"\0\0\1\xb6", 0xB3, 0xB2
_LAYERS = range(0x20, 0x30)
_NOTHING = frozenset[bytes]()
_I, _B = 0, 2
_LARGEST_STUB = 19  # bytes
_SMALLEST_PACKED = 8  # FFmpeg overlooks a shorter picture at a packet's end
_NEVER_DELAYED = (0, 1, 17)  # kinds of layer that FFmpeg takes to have no B-frames, unless they say otherwise


def pictures(configuration: bytes, packets: Iterable[tuple[int, bytes]]) -> Iterator[Picture]:
    stream = _Stream(configuration)
    waiting: tuple[int, bytes] | None = None
    picture: Picture = 0, b"", NO_FRAME, False, False
    for position, content in packets:
        if len(content) == 1 and stream.is_divx and not waiting:  # fills the encoder's delay
            yield position, content, NO_FRAME, False, False
            continue
        start = content.find(_PICTURE)
        if not 0 <= start < len(content) - 4:
            raise UnsureError("a packet has no picture")
        if waiting and content[start + 4] >> 6 != _B:
            require(start == 0 and len(content) <= _LARGEST_STUB, "a packed B-frame has no stub")
            picture, waiting = stream.picture(*waiting, 0), None
        elif waiting:
            require(start == 0 and len(content) >= _SMALLEST_PACKED, "a packed B-frame is odd")
            picture, waiting = stream.picture(*waiting, 0), (position, content)
        else:
            second = content.find(_PICTURE, start + 4) if stream.is_packed or start else -1
            picture = stream.picture(position, content if second < 0 else content[:second], start)
            if second >= 0:
                waiting = position + second, content[second:]
                is_usual = len(waiting[1]) >= _SMALLEST_PACKED and waiting[1][4] >> 6 == _B
                require(stream.is_packed and is_usual and _PICTURE not in waiting[1][4:], "a packed B-frame is odd")
        yield picture
    require(picture[2] != NO_FRAME, "the last picture is not coded")  # some versions of FFmpeg then repeat a frame


class _Stream:
    """What the decoder remembers from one picture to the next."""

    def __init__(self, configuration: bytes) -> None:
        self.is_divx = self.is_packed = self._allows_b_frames = False
        self._resolution = self._time_bits = self._seconds = self._earlier_seconds = self._count = 0
        self._times = 0, 0
        self._references = 0
        self._settings: dict[bytes, object] = {}
        self._configured = self._read_headers(configuration)

    def picture(self, position: int, content: bytes, start: int) -> Picture:
        own = self._read_headers(content[:start]) if start else _NOTHING
        # Its kind, a one for each second gone by, a zero, a marker, the time, a marker, and whether it is coded.
        header = int.from_bytes(content[start + 4 : start + 12].ljust(8, b"\0"))
        kind, seconds = header >> 62, 62 - (~header & (1 << 62) - 1).bit_length()
        fields = header >> max(58 - seconds - self._time_bits, 0)
        if not (self._resolution and seconds < 32 and fields >> self._time_bits + 2 & 1 and fields & 2):
            raise UnsureError("a picture's header is damaged")
        ticks, is_coded = fields >> 2 & (1 << self._time_bits) - 1, fields & 1
        self._count += 1
        if kind == _B:
            time = (self._earlier_seconds + seconds) * self._resolution + ticks
            if not (self._allows_b_frames and self._references > 1 and self._times[0] < time < self._times[1]):
                raise UnsureError("a B-frame is out of place")
            order = (self._references - 1 << 32) + self._count  # before the latest reference
            return position, content, order if is_coded else NO_FRAME, False, False
        self._earlier_seconds, self._seconds = self._seconds, self._seconds + seconds
        self._times = self._times[1], self._seconds * self._resolution + ticks
        if not is_coded:
            return position, content, NO_FRAME, True, False
        self._references += 1
        # FFmpeg chooses its transform by the encoder's name, so a start must know all that was said before it.
        is_start = kind == _I and self._settings.keys() <= own | self._configured
        return position, content, self._references << 32, True, is_start

    def _read_headers(self, headers: bytes) -> set[bytes]:
        """Note the time and the settings in `headers`, and name the latter."""
        names = set()
        for unit in filter(None, headers.split(_CODE)[1:]):
            if unit[0] == _GROUP:
                bits = Bits(unit[1:4])
                hours, minutes, _, seconds = map(bits.take, (5, 6, 1, 6))
                self._seconds = 3600 * hours + 60 * minutes + seconds
            elif unit[0] == _USER_DATA or unit[0] in _LAYERS:
                name, setting = self._read_name(unit[1:]) if unit[0] == _USER_DATA else self._read_layer(unit[1:])
                require(self._settings.get(name) == setting or not self._count, "the settings change on the way")
                self._settings[name] = setting
                names.add(name)
        return names

    def _read_name(self, text: bytes) -> tuple[bytes, object]:
        if maker := re.match(rb"DivX\d+(?:Build|b)\d+(p?)", text):
            self.is_divx, self.is_packed = True, bool(maker[1])
        return text[:4], text

    def _read_layer(self, unit: bytes) -> tuple[bytes, object]:
        self._resolution, self._time_bits, self._allows_b_frames, *_ = layer = _layer(unit)
        return b"layer", layer


@functools.lru_cache(maxsize=16)  # each keyframe repeats it
def _layer(unit: bytes) -> tuple[int, int, bool, object]:
    """The ticks in a second, the bits that count them, whether B-frames can be followed, and all other settings."""
    kind = (bits := Bits(unit)).take(9) & 0xFF
    require(kind not in (14, 15), "it has a studio profile")
    bits.take(7 * bits.take(1))  # version and priority
    bits.take(16 * (bits.take(4) == 15))  # aspect ratio
    is_delayed = kind not in _NEVER_DELAYED
    if bits.take(1):
        is_delayed = not bits.take(3) & 1
        bits.take(79 * bits.take(1))  # buffer sizes
    require(bits.take(3) == 1, "it is not rectangular")
    resolution = bits.take(17) >> 1
    time_bits = max((resolution - 1).bit_length(), 1)
    bits.take(time_bits * bits.take(1))  # a fixed rate
    shape = bits.take(30)
    is_interlaced = shape & 1  # its B-frames then depend on the times of all earlier ones
    others = kind, is_delayed, shape, bits.rest().rstrip("1")  # ones pad it
    return resolution, time_bits, is_delayed and not is_interlaced, others
