"""Which kernels serve a tensor, and in which dtype."""

from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from allin_kernels import plain
from allin_kernels.twins import twin_of

from . import verdicts
from .dispatch import constant_result
from .verdicts import Site

_HOST = torch.device("cpu")
_ON_CPU = {"cpu": Site("cpu", _HOST, "fp32"), "cpu-bfloat16": Site("cpu", _HOST, "bf16")}
_NAMES = "auto", "triton", "cpu", "torch"  # autocast chooses "cpu-bfloat16", not the user
_HAS_TRITON = find_spec("triton") is not None


class Kernels:
    """A backend's functions. One that fails its check gives way to its twin in `plain`."""

    def __init__(self, backend: str) -> None:
        self.backend, site = backend, _ON_CPU.get(backend, Site("triton", _HOST, "fp32"))
        self.module, self.empty, self.checked = site.module, site.module.empty, set(site.kernels)

    def __getattr__(self, name: str) -> Any:
        kernel = name.removesuffix("_backward")
        if not hasattr(plain, name):  # it has no twin, so its caller asks `is_sound`
            return getattr(self.module, name)
        if kernel not in self.checked:  # under bfloat16, all but the products are the usual ones
            return getattr(kernels("cpu"), name)
        if self.backend == "triton":
            return partial(self._by_operands, name, kernel)
        is_right = verdicts.is_sound(_ON_CPU[self.backend], kernel)
        return getattr(self.module if is_right else plain, name)

    def _by_operands(self, name: str, kernel: str, *arguments: Any) -> Any:
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        has_bfloat16 = any(each.dtype == torch.bfloat16 for each in tensors)
        if is_sound("triton", kernel, tensors[0].device, has_bfloat16):
            return getattr(self.module, name)(*arguments)
        return twin_of(name, *arguments)


@cache
def kernels(backend: str) -> Any:
    return plain if backend == "torch" else Kernels(backend)


def _site(backend: str, device: torch.device, is_bfloat16: bool) -> Site | None:
    """None for plain PyTorch, and for Triton's interpreter, which is there to debug kernels."""
    if backend != "triton" or device.type != "cuda":
        return _ON_CPU.get(backend)
    allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return Site(backend, device, "bf16" if is_bfloat16 else "tf32" if allows_tf32 else "fp32")


@constant_result
def is_sound(
    backend: str, kernel: str, device: torch.device = _HOST, is_bfloat16: bool = False
) -> bool:
    """Whether the kernel passed its check. If not, the caller must take a path without it."""
    site = _site(backend, device, is_bfloat16)
    return site is None or verdicts.is_sound(site, kernel)


def is_bfloat16(device: torch.device, dtype: torch.dtype) -> bool:
    is_cast = torch.is_autocast_enabled(device.type)
    return (torch.get_autocast_dtype(device.type) if is_cast else dtype) == torch.bfloat16


def check_name(backend: str) -> None:
    if backend not in _NAMES:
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


@constant_result
def _first_fault(backend: str, device: torch.device, dtype: torch.dtype) -> str:
    if backend == "torch":
        return ""
    usual = _site(backend, device, False)
    cast = _site(for_products(backend), device, is_bfloat16(device, dtype))
    return _fault_at(usual) or _fault_at(cast)


@cache
def _fault_at(site: Site | None) -> str:
    for kernel in site.kernels if site else ():
        assert site is not None
        if fault := verdicts.fault(site, kernel):
            return f"its kernel {kernel!r} is faulty here, since {fault}"
    return ""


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
    """The backend that will run, and why. A named one that cannot serve raises.

    So all of its kernels are checked now, where "auto" checks each as it comes to use it.
    """
    check_name(backend)
    fastest = "cpu" if device.type == "cpu" else "triton"
    obstacle = _obstacle(fastest if backend == "auto" else backend, device, dtype)
    if backend != "auto":
        if obstacle := obstacle or _first_fault(backend, device, dtype):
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
