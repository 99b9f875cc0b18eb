"""Fetching remote files side by side, before they are read."""

from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress

from stoker.storage import mapping, remote
from stoker.storage.members import MOST_READ_WHOLE, Member, held

_MOST_BYTES = 1 << 28


class Requests:
    """Asks for all the remote files at once. Within its `with` block, a thread reads them from memory."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._files: dict[str, tuple[Member, Future[bytes] | None]] = {}
        room = _MOST_BYTES
        for path in paths:
            with suppress(OSError):  # reported when it is read
                member = None if path in self._files or path in held.files else Member.at(path)
                if member and member.blob.is_remote and member.row.span <= min(MOST_READ_WHOLE, room):
                    blob, wanted = member.blob, (member.row.start, member.row.span, member.tree.cache)
                    is_here = blob.seems_kept(*wanted) or mapping.is_mapped(member)
                    self._files[path] = member, None if is_here else remote.pool().submit(blob.fetch, *wanted)
                    room -= member.row.span

    def __enter__(self) -> None:
        held.files.update(self._files)

    def __exit__(self, *_: object) -> None:
        for path in self._files:
            held.files.pop(path, None)
        self.cancel()

    def cancel(self) -> None:
        files, self._files = self._files, {}
        for _, request in files.values():
            if request:
                request.cancel()
