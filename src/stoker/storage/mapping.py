"""Files as memory, for formats that are read at random, such as HDF5."""

import mmap
import os
from weakref import WeakValueDictionary

from stoker.base.errors import DataError
from stoker.storage.members import MOST_READ_WHOLE, Member

_maps: WeakValueDictionary[tuple[object, ...], mmap.mmap] = WeakValueDictionary()


def map_file(path: str | os.PathLike[str]) -> memoryview:
    """A file's bytes, memory-mapped and read-only. A compressed or remote one is first copied into the cache, once."""
    try:
        member = Member.at(os.fspath(path))
        if member and member.lies_on_disk:
            if member.row.size <= MOST_READ_WHOLE:
                member.read()  # for its checksum
            return _mapped(member.blob.descriptor(), member.start(), member.row.size, member.identity)
        descriptor = os.open(member.copy() if member else path, os.O_RDONLY)
        status = os.fstat(descriptor)
        key = member.identity if member else (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
        return _mapped(descriptor, 0, status.st_size, key)
    except OSError as error:
        raise DataError(path, f"cannot be read: {error.strerror}") from None


def is_mapped(member: Member) -> bool:
    return member.identity in _maps


def _mapped(descriptor: int, start: int, size: int, key: tuple[object, ...]) -> memoryview:
    """It closes the descriptor."""
    lead = start % mmap.ALLOCATIONGRANULARITY
    try:
        if not size:
            return memoryview(b"")
        if (memory := _maps.get(key)) is None:
            memory = _maps[key] = mmap.mmap(descriptor, lead + size, access=mmap.ACCESS_READ, offset=start - lead)
        return memoryview(memory)[lead:]
    finally:
        os.close(descriptor)
