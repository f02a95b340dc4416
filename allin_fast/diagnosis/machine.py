"""The devices, the versions, each kernel's verdict, and what to install."""

import platform
import shutil
from collections.abc import Iterator
from importlib.metadata import distributions
from typing import NamedTuple

import torch
from llvmlite import binding

from ..ops import verdicts
from ..ops.backends import cpu_has_bfloat16
from ..ops.verdicts import Site
from ..pipeline.hardware import Hardware

_PACKAGES = "allin-fast", "torch", "triton", "numba", "llvmlite", "numpy", "torch-geometric"


class Verdict(NamedTuple):
    site: Site
    kernel: str
    fault: str

    def __str__(self) -> str:
        where = f"{self.site.backend}, {self.site.precision}"
        return f"  {where:14}{self.kernel:18}{f'FAULTY: {self.fault}' if self.fault else 'right'}"


def described(hardware: Hardware) -> Iterator[str]:
    yield f"system: {platform.system()} on {platform.machine()}, Python {platform.python_version()}"
    yield f"CPU: {binding.get_host_cpu_name()}, {torch.get_num_threads()} threads"
    if hardware.device.type == "cuda":
        card = torch.cuda.get_device_properties(hardware.device)
        about = f"compute capability {card.major}.{card.minor}, {card.total_memory / 1e9:.0f} GB"
        yield f"GPU: {card.name}, {about}, CUDA {torch.version.cuda}"
    found = {each.name.replace("_", "-"): each.version for each in distributions()}
    yield "versions: " + ", ".join(f"{name} {found.get(name, 'absent')}" for name in _PACKAGES)
    yield f"backend: {hardware.backend} on {hardware.device} ({hardware.reason})"


def checked(hardware: Hardware) -> Iterator[Verdict]:
    """Checks every kernel afresh, and stores the verdicts. A GPU's host runs kernels too."""
    host = torch.device("cpu")
    sites = [Site("cpu", host, each) for each in ("fp32", "bf16")[: 1 + cpu_has_bfloat16()]]
    if hardware.backend == "triton":
        sites += [Site("triton", hardware.device, each) for each in ("fp32", "tf32", "bf16")]
    switch = torch.backends.cuda.matmul
    before = switch.fp32_precision
    for site in sites:
        for kernel in site.kernels:
            switch.fp32_precision = "tf32" if site.precision == "tf32" else "ieee"
            try:
                fault = verdicts.checked(site, kernel)
            finally:
                switch.fp32_precision = before
            yield Verdict(site, kernel, fault)


def advice(hardware: Hardware, faulty: list[Verdict]) -> Iterator[str]:
    if not torch.cuda.is_available() and shutil.which("nvidia-smi"):
        if torch.version.cuda is None:
            yield "This machine has NVIDIA's driver, but torch is a CPU build. Install a CUDA one."
        else:
            yield (
                f"torch is built for CUDA {torch.version.cuda}, and finds no GPU. Update NVIDIA's "
                "driver, or install a torch for the CUDA version that nvidia-smi shows."
            )
    if hardware.device.type == "cuda" and hardware.backend != "triton":
        yield f"The GPU runs plain PyTorch, since the {hardware.reason}."
    for backend in dict.fromkeys(each.site.backend for each in faulty):
        compiler = "torch and triton" if backend == "triton" else "numba and llvmlite"
        yield (
            f"Plain PyTorch replaces the faulty {backend} kernels, so results stay right. Try "
            f"other versions of {compiler}, and report this output."
        )
