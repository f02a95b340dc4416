"""Which kernels serve a tensor, and in which dtype."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from .dispatch import constant_result

_PACKAGES = {"triton": "gpu", "cpu": "cpu", "torch": "plain"}
_VARIANTS = {"cpu-bfloat16": "cpu.bfloat16"}  # autocast chooses these, not the user
_HAS_TRITON = find_spec("triton") is not None


@cache
def kernels(backend: str) -> ModuleType:
    return import_module(f"allin_kernels.{(_PACKAGES | _VARIANTS)[backend]}")


def check_name(backend: str) -> None:
    if backend != "auto" and backend not in _PACKAGES:
        raise ValueError(f"backend must be 'auto', 'triton', 'cpu' or 'torch', not {backend!r}")


@constant_result
def _obstacle(backend: str, device: torch.device, dtype: torch.dtype) -> str:
    """Why the backend cannot serve such tensors; empty if it can."""
    if backend == "torch":
        return ""
    if dtype == torch.float64:
        return "its kernels do not compute in float64"
    if backend == "cpu":
        return "" if device.type == "cpu" else f"the tensors are on {device}"
    if not _HAS_TRITON:
        return "Triton is not installed"
    if device.type == "cuda":
        return _gpu_obstacle(device)
    if device.type == "cpu" and import_module("allin_kernels.gpu.common").INTERPRETED:
        return ""
    return f"the tensors are on {device}, and it needs CUDA or TRITON_INTERPRET=1"


@cache
def _gpu_obstacle(device: torch.device) -> str:
    if torch.cuda.get_device_capability(device) < (8, 0) or torch.version.hip:
        name = torch.cuda.get_device_name(device)
        return f"it needs an NVIDIA GPU of compute capability 8.0 or later, and this is a {name}"
    try:
        import_module("allin_kernels.gpu.probe").launch_once(device)
    except Exception as error:  # the compiler, the linker and the driver raise different errors
        return (
            f"a trial kernel failed ({type(error).__name__}: {str(error).strip()[-200:]}). Triton "
            "needs a C compiler, Python's headers and a writable TRITON_CACHE_DIR"
        )
    return ""


@constant_result
def cpu_has_bfloat16() -> bool:
    return import_module("allin_kernels.cpu.simd").HAS_BFLOAT16


def for_products(backend: str) -> str:
    """The backend for dense products, which under bfloat16 autocast may be the CPU's variant."""
    if backend != "cpu" or not torch.is_autocast_enabled("cpu"):
        return backend
    is_asked = torch.get_autocast_dtype("cpu") == torch.bfloat16
    return "cpu-bfloat16" if is_asked and cpu_has_bfloat16() else backend


def choose(backend: str, device: torch.device, dtype: torch.dtype) -> tuple[str, str]:
    """The backend that will run, and why. A named one that cannot serve raises."""
    check_name(backend)
    fastest = "cpu" if device.type == "cpu" else "triton"
    obstacle = _obstacle(fastest if backend == "auto" else backend, device, dtype)
    if backend != "auto":
        if obstacle:
            raise ValueError(f"backend {backend!r} cannot be used: {obstacle}. Use 'auto'.")
        return backend, "as requested"
    if obstacle:
        return "torch", f"backend {fastest!r} cannot be used: {obstacle}"
    return fastest, f"the fastest on {device.type}"


def dtypes(backend: str, h: Tensor) -> tuple[torch.dtype, torch.dtype]:
    """The dtype to compute in, and the dtype to return, which follows autocast.

    Only Triton on a GPU stores bfloat16. Nothing computes in float16, which FᵀH overflows.
    """
    if h.dtype == torch.float64:
        return h.dtype, h.dtype
    kind = h.device.type
    result = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else h.dtype
    is_native = backend == "triton" and h.is_cuda and result == torch.bfloat16
    return result if is_native else torch.float32, result
