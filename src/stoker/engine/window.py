"""For a source in blocks, the coming jobs show which blocks to fetch, and when to drop them.

`storage/blocks.py` has the workers' side.
"""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from stoker.engine.sampler import Job, blocks_in_window
from stoker.sources.source import Source

_MOST_BLOCKS_AHEAD = 16
_WINDOWS_IN_SIGHT = 4  # a block must be seen to come again, or it is dropped and fetched anew


class BlockWindow:
    """The blocks that one pass over a source holds. Without blocks, jobs go through it as they are."""

    def __init__(self, source: Source) -> None:
        self._blocks = source.blocks()
        cleanup = ExitStack()
        self.close = cleanup.close
        if self._blocks:
            folder = TemporaryDirectory(prefix="stoker-window-", ignore_cleanup_errors=True)
            self._folder = cleanup.enter_context(folder)
        self._unfinished = deque[list[int]]()
        """The blocks of each job that has been looked at."""
        self._uses = Counter[int]()

    def planned(self, jobs: Iterator[Job]) -> Iterator[Job]:
        """The same jobs, each with the blocks that its worker is to begin on."""
        coming, due, begun, size = deque[tuple[Job, int]](), deque[int](), 0, 0
        while self._blocks:
            while (not coming or len(self._uses) < _WINDOWS_IN_SIGHT * size) and (job := next(jobs, None)):
                size = max(size, blocks_in_window(self._blocks, len(job.indices)))
                own = list(dict.fromkeys(self._blocks.of_sample[list(job.indices)].tolist()))
                due.extend(block for block in own if block not in self._uses)
                self._uses.update(own)
                self._unfinished.append(own)
                coming.append((job, begun + len(due)))
            if not coming:
                break
            job, needed = coming.popleft()
            count = min(needed + min(size // 2, _MOST_BLOCKS_AHEAD) - begun, len(due))
            ahead, begun = tuple(due.popleft() for _ in range(count)), begun + count
            for block in ahead:
                Path(self._folder, str(block)).touch()
            yield job._replace(window=self._folder, ahead=ahead)
        yield from jobs

    def finish_job(self) -> None:
        """Drop the blocks whose last use was the oldest job."""
        for block in self._unfinished.popleft() if self._blocks else ():
            self._uses[block] -= 1
            if not self._uses[block]:
                del self._uses[block]
                Path(self._folder, str(block)).unlink(missing_ok=True)
