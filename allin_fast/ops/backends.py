"""Which kernels serve a tensor, and in which dtype."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

_PACKAGES = {"triton": "gpu", "cpu": "cpu", "torch": "plain"}
_HAS_TRITON = find_spec("triton") is not None


def kernels(backend: str) -> ModuleType:
    return import_module(f"allin_kernels.{_PACKAGES[backend]}")


def check_name(backend: str) -> None:
    if backend != "auto" and backend not in _PACKAGES:
        raise ValueError(f"backend must be 'auto', 'triton', 'cpu' or 'torch', not {backend!r}")


@torch.compiler.assume_constant_result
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
        is_recent = torch.cuda.get_device_capability(device) >= (8, 0) and not torch.version.hip
        return "" if is_recent else "it needs an NVIDIA GPU of compute capability 8.0 or later"
    if device.type == "cpu" and import_module("allin_kernels.gpu.common").INTERPRETED:
        return ""
    return f"the tensors are on {device}, and it needs CUDA or TRITON_INTERPRET=1"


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

    Only Triton on a GPU computes in bfloat16. Nothing computes in float16, which FᵀH overflows.
    """
    if h.dtype == torch.float64:
        return h.dtype, h.dtype
    kind = h.device.type
    result = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else h.dtype
    is_native = backend == "triton" and h.is_cuda and result == torch.bfloat16
    return result if is_native else torch.float32, result
