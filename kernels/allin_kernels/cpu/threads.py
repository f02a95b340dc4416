"""Running one function, which takes tasks until none is left, on several threads at once.

After each of its own ops, torch's OpenMP threads spin for milliseconds, and would take the cores
from any other threads. So on Linux the work goes to that same team.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

Work = Callable[[], None]


@ctypes.CFUNCTYPE(None, ctypes.py_object)
def _member(job: tuple[Work, list[BaseException]]) -> None:
    work, errors = job
    try:
        work()
    except BaseException as error:  # ctypes would print it and go on
        errors.append(error)


def on_torchs_team(work: Work, threads: int) -> None:
    """The whole team is woken, since OpenMP ends the threads that a smaller one leaves out."""
    errors: list[BaseException] = []
    _parallel()(_member, ctypes.py_object((work, errors)), torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    work()  # what is left, if Ctrl-C stopped a member before it began


def on_own_pool(work: Work, threads: int) -> None:
    pool = _helpers(os.getpid(), torch.get_num_threads() - 1)
    helpers = [pool.submit(work) for _ in range(threads - 1)]
    work()
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@cache
def _parallel() -> Any:
    """Looked up through torch's own library, which may have its own copy of OpenMP."""
    return getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


@cache
def _helpers(process: int, count: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(count, thread_name_prefix="allin_kernels")


_HAS_TEAM = sys.platform == "linux" and torch.backends.openmp.is_available() and _parallel()
together = on_torchs_team if _HAS_TEAM else on_own_pool
