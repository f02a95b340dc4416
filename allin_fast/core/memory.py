"""Refusing work that cannot fit in memory, before it starts."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from ..errors import InputError, as_input_error

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_MOST_WHOLE = 8e9  # bytes; beyond that, a host's memory is worth more than the time


def fits_whole(needed: float, device: torch.device | None) -> bool:
    """Else the work goes a block of rows at a time."""
    is_host = device is None or device.type == "cpu"
    return needed <= min(free_bytes(device), _MOST_WHOLE if is_host else needed)


def require_memory(
    needed: float, work: str, advice: str, device: torch.device | None = None
) -> None:
    if needed > (free := free_bytes(device)):
        raise InputError(
            f"{work} needs about {needed / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB is free. "
            f"{advice} To try anyway, set ALLIN_MEMORY_GB to a higher limit."
        )


def free_bytes(device: torch.device | None) -> float:
    if limit := os.environ.get("ALLIN_MEMORY_GB"):
        with as_input_error():
            return float(limit) * 1e9
    if device is not None and device.type == "cuda":
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + spare
    # Processes under torchrun share their machine.
    free = psutil.virtual_memory().available / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    process = psutil.Process()
    if hasattr(psutil, "RLIMIT_AS") and (most := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, most - process.memory_info().vms)  # under ulimit -v
    return min([free, *(cap - process.memory_info().rss for cap in _cgroup_limits())])


def _cgroup_limits() -> Iterator[int]:
    """Of this process's group and of all above it. Slurm sets one on the job, far from the root."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
        for folder in (own := Path(group.lstrip("/")), *own.parents):
            path = _GROUPS / controllers / folder / name
            if path.is_file() and (cap := path.read_text().strip()).isdigit():
                yield int(cap)
