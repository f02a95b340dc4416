"""Measuring this machine: waiting for its device, its peak memory, and its ceilings."""

import ctypes
import gc
import re
import sys
import timeit
from pathlib import Path

import torch

from allin_fast.ops.products import linear
from allin_kernels.cpu import buffers

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKEND = "triton" if DEVICE == "cuda" else "cpu"


def allow_tf32(is_allowed):
    torch.set_float32_matmul_precision("high" if is_allowed else "highest")


def finish(function):
    function()
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def peak_megabytes(function):
    """How far a call raises the memory in use. None for a CPU outside Linux."""
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        finish(function)
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    if sys.platform != "linux":
        return None
    gc.collect()
    buffers._pool.spare.clear()  # memory kept for reuse would hide what the call needs
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _status("VmRSS")
    function()
    return _status("VmHWM") - before


def _status(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1.024e-3


def step_floor(nodes):
    """Seconds for the training step's 2.06 MFLOP a node, at the best rate of a 4,096² product by
    torch or NumPy, and a tenth more for its sparse products. On a GPU, bytes may take longer."""
    a = torch.randn(4096, 4096, device=DEVICE)
    products = [lambda: a @ a] + [lambda: a.numpy() @ a.numpy()] * (DEVICE == "cpu")
    floor = 1.1 * nodes * 2.06e6 * min(map(best_seconds, products)) / (2 * 4096**3)
    return floor if DEVICE == "cpu" else max(floor, nodes * 76_800 / ceilings()["bandwidth"])


def best_seconds(function):
    return min(timeit.repeat(lambda: finish(function), number=1, repeat=4))


def ceilings():
    """The best rate of a large product, PyTorch's or ours, and of a copy, read plus written."""
    rows = 2**18 if DEVICE == "cuda" else 2**13
    a, b = torch.randn(rows, 1024, device=DEVICE), torch.randn(1024, 1024, device=DEVICE)
    product = min(best_seconds(lambda: a @ b), best_seconds(lambda: linear(a, b, BACKEND)))
    source, target = torch.randn(2, 2**29 if DEVICE == "cuda" else 2**26, device=DEVICE)
    return {
        "flops": 2 * rows * b.numel() / product,
        "bandwidth": 2 * source.nbytes / best_seconds(lambda: target.copy_(source)),
    }
