"""Joining the processes that `torchrun` started, and stopping them all when one fails.

A thread in each process exchanges its status with the others once a second. Only that exchange has
a time limit. The work has none, since a rank may wait long for another's download.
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
    """Joins the ranks for a command's work. None leaves the block before all have finished."""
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
        if "nccl" in backend:  # NCCL connects at its first use, which must be within the time limit
            dist.all_reduce(torch.zeros(1, device="cuda"), group=group)
        watch = _Watch(rank, world_size, limit)
    except RuntimeError as error:
        raise InputError(f"the {world_size} processes could not join: {error}") from error
    if rank:
        log.setLevel(logging.ERROR)  # the main rank logs for all
    watch.start()
    try:
        yield Ranks(rank, world_size, local_rank, group)
    except BaseException as error:
        watch.end(str(error) or type(error).__name__)
        raise
    watch.end(_DONE)
    dist.destroy_process_group()


@contextmanager
def before_stopping(act: Callable[[], None]) -> Iterator[None]:
    """Calls `act`, perhaps on another thread, before the command ends because a process failed."""
    _last_acts.append(act)
    try:
        yield
    except RuntimeError:  # one of the work's exchanges may notice a lost peer before the watch does
        if dist.is_available() and dist.is_initialized():
            act()
        raise
    finally:
        _last_acts.remove(act)


def _claim_gpu(device: str | None, local_rank: int, local_world_size: int) -> str:
    """Selects a separate GPU for this process. Returns the backend for torch.distributed."""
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
        # Destroying this group waits for its threads, which would abort the process if they were
        # still freeing tensors when Python exits. The work's group is not destroyed after a
        # failure, since NCCL could wait for exchanges that the other ranks will never finish.
        dist.destroy_process_group(self.group)
        del self.group

    def run(self) -> None:
        statuses = [_WORKING] * self.world_size
        while _WORKING in statuses:
            self.has_ended.wait(_PULSE_SECONDS)  # once done, it waits in the exchange instead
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
        """Exits at once, since the main thread may be stuck waiting for the lost process."""
        try:
            for act in list(_last_acts):
                act()
        finally:
            print(f"error: {cause}", file=sys.stderr, flush=True)
            os._exit(1)
