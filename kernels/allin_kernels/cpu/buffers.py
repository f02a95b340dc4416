"""Large outputs reuse the memory of earlier ones.

malloc hands a large block back to the system as soon as it is freed, and touching fresh pages
costs more than most kernels do. Spare blocks are kept until no kernel has run for a while.
"""

import threading
import time
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

_LARGE = 2**16  # floats
_HUGE = 2**26  # floats. A larger block is never kept, since memory then matters more than time
_SLACK = 1.125  # a spare block serves a request that is up to this much smaller
_IDLE_SECONDS = 10.0
_STALE_REQUESTS = 64  # a block that so many requests have passed over is dropped


class _Pool:
    """It uses a deque's atomic steps and no lock, which a finaliser or a fork could find held."""

    def __init__(self) -> None:
        self.spare: deque[tuple[np.ndarray, int]] = deque()  # with the request count at release
        self.requests = 0
        self.reaper: threading.Thread | None = None

    def take(self, size: int) -> np.ndarray:
        self.requests += 1
        if self.reaper is None or not self.reaper.is_alive():
            self.reaper = threading.Thread(target=self._drop_when_idle, daemon=True)
            self.reaper.start()
        with suppress(IndexError):  # another thread may empty it meanwhile
            for _ in range(len(self.spare)):
                block, released = self.spare.pop()
                if size <= len(block) <= size * _SLACK:
                    return block
                if self.requests - released < _STALE_REQUESTS:
                    self.spare.appendleft((block, released))
            # Nothing fits, so free the smaller blocks. A loop that repeats its requests still comes
            # to reuse all of its blocks.
            for _ in range(len(self.spare)):
                if len(self.spare[-1][0]) < size:
                    self.spare.pop()
                else:
                    self.spare.rotate()
        block = np.empty(size + 16, np.float32)  # numpy asks for huge pages, and torch does not
        start = -block.ctypes.data % 64 // 4  # rows should start on cache lines
        return block[start : start + size]

    def give(self, block: np.ndarray) -> None:
        if self.reaper is not None and len(block) <= _HUGE:
            self.spare.append((block, self.requests))

    def _drop_when_idle(self) -> None:
        seen = -1
        while seen != self.requests:
            seen = self.requests
            time.sleep(_IDLE_SECONDS)
        self.reaper = None
        self.spare.clear()


_pool = _Pool()


def empty(rows: int, columns: int, like: Tensor) -> Tensor:
    if rows * columns < _LARGE:
        return like.new_empty(rows, columns)
    block = _pool.take(rows * columns)
    view = block[: rows * columns].reshape(rows, columns)
    weakref.finalize(view, _pool.give, block)  # torch holds `view` as long as the storage lives
    return torch.from_numpy(view)
