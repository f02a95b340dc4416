"""The smallest launch, which shows whether Triton can build and run anything on this machine."""

import torch
import triton
import triton.language as tl

from .common import launch


@triton.jit
def probe_kernel(out: tl.tensor) -> None:
    tl.store(out, 1.0)


def launch_once(device: torch.device) -> None:
    with torch._C._DisableTorchDispatch():  # noqa: SLF001  # a tracer may be calling
        launch(probe_kernel, 1, torch.empty(1, device=device))
