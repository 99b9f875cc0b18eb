"""A stopwatch that uses a GPU's own clock where there is one."""

import time
from collections import deque
from typing import Any

import torch


class Stopwatch:
    """Adds up the time from each `start` to its `stop`. On a GPU it times CUDA events, as that works on meanwhile."""

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds
        self._device = torch.device("cpu")
        self._began: Any = None
        self._queued: deque[tuple[Any, Any]] = deque()

    def start(self, device: torch.device) -> None:
        self._device = device
        self._began = self._mark()

    def stop(self) -> None:
        began, self._began = self._began, None
        if isinstance(began, float):
            self._seconds += self._mark() - began
        elif began is not None:
            self._queued.append((began, self._mark()))
            self._add_finished()

    @property
    def seconds(self) -> float:
        """It waits for the device, so ask seldom."""
        for _, ended in self._queued:
            ended.synchronize()
        self._add_finished()
        return self._seconds

    def __reduce__(self) -> tuple[Any, ...]:
        return Stopwatch, (self.seconds,)

    def _mark(self) -> Any:
        if self._device.type != "cuda":
            return time.perf_counter()
        return torch.cuda.current_stream(self._device).record_event(torch.cuda.Event(enable_timing=True))

    def _add_finished(self) -> None:
        while self._queued and self._queued[0][1].query():
            began, ended = self._queued.popleft()
            self._seconds += began.elapsed_time(ended) / 1000
