"""Joining the processes that `torchrun` started, and stopping them all when one fails.

A thread in each process trades its status with the others once a second. Work has no time limit,
since a rank may wait long for another's download; only that trade has one.
"""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ..errors import InputError, as_input_error
from .ranks import ALONE, Ranks

_WORKING, _DONE = "working", "done"
_SILENT_SECONDS, _PULSE_SECONDS = 60, 1.0
_last_acts: list[Callable[[], None]] = []
log = logging.getLogger("allin_fast")


@contextmanager
def launched(device: str | None) -> Iterator[Ranks]:
    """Around a command's work. No process leaves it before all have finished."""
    names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
    if not all(name in os.environ for name in names) or os.environ["WORLD_SIZE"] == "1":
        yield ALONE
        return
    rank, world_size, local_rank, local_world_size = (int(os.environ[name]) for name in names)
    with as_input_error():
        limit = timedelta(seconds=float(os.environ.get("ALLIN_RANK_TIMEOUT", _SILENT_SECONDS)))
    backend = _claim_gpu(device, local_rank, local_world_size)
    try:
        dist.init_process_group("gloo", timeout=limit)
        group: Any = dist.new_group(backend=backend, timeout=timedelta(days=30))
        if "nccl" in backend:  # it starts at its first use, which the store's time limit bounds
            dist.all_reduce(torch.zeros(1, device="cuda"), group=group)
        watch = _Watch(rank, world_size, limit)
    except RuntimeError as error:
        raise InputError(f"the {world_size} processes could not join: {error}") from error
    if rank:
        log.setLevel(logging.ERROR)  # the first speaks for all
    watch.start()
    try:
        yield Ranks(rank, world_size, local_rank, local_world_size, group)
    except BaseException as error:
        watch.end(str(error) or type(error).__name__)
        raise
    watch.end(_DONE)
    dist.destroy_process_group()


@contextmanager
def before_stopping(act: Callable[[], None]) -> Iterator[None]:
    """If a process fails meanwhile, another thread does this before the command ends."""
    _last_acts.append(act)
    try:
        yield
    except RuntimeError:  # a lost peer may show in our own exchange first
        if dist.is_available() and dist.is_initialized():
            act()
        raise
    finally:
        _last_acts.remove(act)


def _claim_gpu(device: str | None, local_rank: int, local_world_size: int) -> str:
    """Gives this process its own GPU. Returns the backend for torch.distributed."""
    if not (device or "cuda").startswith("cuda") or not torch.cuda.is_available():
        return "gloo"
    if device not in (None, "cuda"):
        if local_world_size > 1:
            raise InputError(
                f"{local_world_size} processes cannot share --device {device}: use cuda"
            )
        torch.cuda.set_device(device)
    elif local_world_size > (gpus := torch.cuda.device_count()):
        raise InputError(
            f"{local_world_size} processes need a GPU each, and this machine has {gpus}"
        )
    else:
        torch.cuda.set_device(local_rank)
    return "cpu:gloo,cuda:nccl"


class _Watch(threading.Thread):
    def __init__(self, rank: int, world_size: int, limit: timedelta) -> None:
        super().__init__(daemon=True)
        self.group: Any = dist.new_group(backend="gloo", timeout=limit)
        self.rank, self.world_size, self.status = rank, world_size, _WORKING
        self.has_ended = threading.Event()

    def end(self, status: str) -> None:
        self.status = status
        self.has_ended.set()
        self.join()
        # Dropping the group joins its threads. One that is still freeing the last trade's tensors
        # when Python exits would abort the process. The work's group cannot be destroyed after a
        # failure: NCCL could wait for exchanges that the others will never finish.
        dist.destroy_process_group(self.group)
        del self.group

    def run(self) -> None:
        statuses = [_WORKING] * self.world_size
        while _WORKING in statuses:
            self.has_ended.wait(_PULSE_SECONDS)  # one that is done is paced by the others
            try:
                dist.all_gather_object(statuses, self.status, self.group)
            except RuntimeError:
                self._halt("another process has died, or has stopped answering")
            failures = {i: s for i, s in enumerate(statuses) if s not in (_WORKING, _DONE)}
            if self.rank in failures:
                return  # the main thread reports its own error
            for rank, cause in failures.items():
                self._halt(f"process {rank} has stopped: {cause}")

    def _halt(self, cause: str) -> None:
        """The main thread may be waiting for the lost process, where nothing can interrupt it."""
        try:
            for act in list(_last_acts):
                act()
        finally:
            print(f"error: {cause}", file=sys.stderr, flush=True)
            os._exit(1)
