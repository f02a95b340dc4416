"""Choosing among a kernel's block sizes, and cuBLAS or cuSPARSE, by timing them on this GPU.

It uses Triton's timer and its cache on disk. `triton.autotune` itself cannot have a library's call
as a candidate, check a candidate's result, or keep its timing out of a step.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import triton
from torch import Tensor
from triton.runtime.cache import get_cache_manager

from .. import choices
from .common import Rows, Tile, beats_cublas

LEAST_ROWS = 2**14  # with fewer, the launch takes longer than the kernel
_CLEAR_GAIN = 0.97  # a smaller gain over the first candidate may be noise
_TOLERANCE = 3e-2  # of the largest value. It admits bfloat16's rounding, and no wrong tile
_REPEATS = 3
_FILE = "allin-choice-1.txt"

Config = TypeVar("Config", Tile, Rows)
Candidates = dict[str, Callable[[Any], Any]]  # each takes `out`


def fastest(
    kernel: str,
    run: Callable[[Config, Any], Any],
    first: Config,
    like: Tensor,
    out: Tensor | None,
    *shape: Any,
    library: Callable[[Any], Any] | None = None,
    reads_out: bool = False,
) -> Any:
    """Returns run(config, out) for the fastest config, or library(out) if that is faster still.

    One choice serves all calls with this `shape`, and about as many rows as `like` has.
    """
    if not is_tuned(like):
        return run(first, out)
    candidates: Candidates = {str(each): partial(run, each) for each in first.variants()}
    if library is not None:
        candidates["library"] = library
    size = f"2^{len(like).bit_length() // 3 * 3} rows"
    key = f"{_card(like.device)}: {kernel}, {size}, {like.dtype}, {shape}, {[*candidates]}"
    if (name := choices.made.get(key)) is None:
        with torch.cuda.device_of(like):
            name = choices.made[key] = _chosen(key, candidates, out, reads_out)
    return candidates[name](out)


def is_tuned(like: Tensor) -> bool:
    return len(like) >= LEAST_ROWS and like.is_cuda


@cache
def _card(device: torch.device) -> str:
    return torch.cuda.get_device_name(device)


def _chosen(key: str, candidates: Candidates, out: Tensor | None, reads_out: bool) -> str:
    versions = f"{torch.__version__} {triton.__version__} {key}"
    store = get_cache_manager(hashlib.sha256(versions.encode()).hexdigest())
    may_time = not choices.are_held() and not torch.cuda.is_current_stream_capturing()
    if store.get_file(_FILE) is None and may_time:
        with suppress(torch.OutOfMemoryError):  # the run itself may still fit
            winner = _timed(candidates, out, reads_out)
            if store.get_file(_FILE) is None:  # else another rank was first, and all follow it
                store.put(winner, _FILE, binary=False)
    if (path := store.get_file(_FILE)) is None:
        return next(iter(candidates))
    return Path(path).read_text()


def _timed(candidates: Candidates, out: Tensor | None, reads_out: bool) -> str:
    """The fastest that builds, agrees with the first, and gives the same bits each time."""
    # Inputs may share `out`'s memory, so the candidates write elsewhere.
    spare = None if out is None else out.new_empty_strided(out.shape, out.stride())

    def result(run: Callable[[Any], Any]) -> Tensor:
        if spare is None or out is None:
            return run(None).nan_to_num()
        run(spare.copy_(out) if reads_out else spare.zero_())
        return spare.nan_to_num()

    (first, usual), *others = candidates.items()
    expected = result(usual)
    seconds = {first: _CLEAR_GAIN * _seconds(partial(usual, spare))}
    for name, run in others:
        with suppress(Exception):  # the compiler, the driver and the libraries raise their own
            found = result(run)
            is_right = (found - expected).abs().max() <= _TOLERANCE * expected.abs().max()
            if is_right and all(torch.equal(found, result(run)) for _ in range(_REPEATS)):
                seconds[name] = _seconds(partial(run, spare))
    return min(seconds, key=seconds.__getitem__)


def _seconds(run: Callable[[], Any]) -> float:
    return triton.testing.do_bench(run, warmup=5, rep=20, return_mode="median") / 1000


def takes_products(h: Tensor) -> bool:
    """Whether h's plain products go through `expand` and `gram`, and not straight to cuBLAS."""
    return is_tuned(h) or beats_cublas(h.device, h.dtype)
