"""The device and the kernels that a run uses."""

from typing import NamedTuple

import torch

from ..errors import InputError
from ..ops.backends import choose


class Hardware(NamedTuple):
    device: torch.device
    backend: str
    reason: str  # why that backend
    host_backend: str  # for the work that stays on the CPU
    requested: str = "auto"  # for modules, since "auto" may replace a kernel and a name may not

    @staticmethod
    def of(device: str | torch.device | None, backend: str = "auto") -> "Hardware":
        """None takes CUDA if there is one."""
        name = str(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if name.startswith("cuda") and not torch.cuda.is_available():
            raise InputError(
                f"--device {name}: PyTorch finds no CUDA device here. Use --device cpu."
            )
        try:
            found = torch.zeros(1, device=name).device
            chosen, reason = choose(backend, found, torch.float32)
        except (RuntimeError, AssertionError, ImportError, ValueError) as error:
            raise InputError(f"--device {name}: {_cause(name, error)}") from error
        serves_host = found.type == "cpu" or backend == "torch"
        return Hardware(found, chosen, reason, chosen if serves_host else "cpu", backend)


def _cause(name: str, error: Exception) -> str:
    if "no kernel image" not in str(error):
        return str(error).splitlines()[0]
    major, minor = torch.cuda.get_device_capability(name)
    return (
        f"this build of PyTorch has no kernels for the {torch.cuda.get_device_name(name)} "
        f"(sm_{major}{minor}), only for {', '.join(torch.cuda.get_arch_list())}. Install a build "
        "for an older CUDA, or use --device cpu."
    )
