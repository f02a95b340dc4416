"""Compile the Triton kernels for one architecture, with no GPU, and print what each one uses.

    python tests/kernels/compile_kernels.py 90 [--more]

The real launchers run on CPU tensors with a stand-in for the driver, so the kernels get the tiles
and alignment hints that real calls would give them. Run it without TRITON_INTERPRET.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from allin_fast.ops.sparse import SparseMatrix
from allin_kernels import gpu
from allin_kernels.checks import checks_for
from allin_kernels.checks.inputs import ROWS, Inputs
from allin_kernels.gpu import tuning
from allin_kernels.gpu.expand import add_product
from allin_kernels.layout import Mixing, Segments


def usage(kernel):
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernel.cubin")
        cubin.write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return {
        "name": kernel.name,
        "registers": int(re.search(r"REG:(\d+)", report)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", report)[1]),
        "warps": kernel.metadata.num_warps,
        "triton": triton.__version__,
        "shared": kernel.metadata.shared,
        "tensor_cores": bool(re.search(r"wgmma|mma\.sync|tcgen05\.mma", kernel.asm["ptx"])),
        "atomics": bool(re.search(r"\b(atom|red)\.", kernel.asm["ptx"])),
    }


def launch_everything(dtype, rank, width):
    n, index = 300, torch.arange(300)
    f, h = torch.empty(n, 3 * rank), torch.empty(n, width, dtype=dtype)
    own, rest = h[:, : width // 5], h[:, 2 * (width // 5) :]
    gpu.expand(f, gpu.gram(f, rest, 3), rest)
    gpu.covariance(f.to(dtype), f.to(dtype), rest, 3, rest)
    gpu.segment_product(f, f, rest, 3, Segments(torch.tensor([0, 20, n])), rest)
    z, reduced, gates = torch.empty(n, 2 * width, dtype=dtype), torch.empty(3 * rank, width), f[0]
    for far in (f, reduced), (h, None):
        gpu.gated_sum(z, h, *far, gates, gates, h)
        gpu.gated_sum_backward(h, z, h, *far, gates, z)
    hub = SparseMatrix.from_entries(index * 0, index, torch.ones(n), (n, n)).rows
    if precision == "tf32":
        return launch_with_halves(f.half(), hub)  # nothing below depends on it
    gpu.propagate(hub, own, own)
    affine, seed = torch.empty(3, width), index[0]
    gpu.epilogue(h, affine, h, seed, 0.5, h)
    gpu.epilogue_backward(h, h, affine, seed, 0.5, h)
    aside = own.contiguous(), width // 5
    gpu.epilogue(h, affine, h, seed, 0.5, h, *aside)
    gpu.epilogue_backward(h, h, affine, seed, 0.5, h, *aside)
    if dtype == torch.float32:
        for narrow in f[:, : rank // 16], f[:, : min(32, rank // 4)]:
            for y in None, narrow:
                gpu.whiten(narrow, y, 1, index[:2], 0.3, narrow)
        gpu.drop(h, seed, 0.5, h)
        gpu.drop_entries(hub, seed, 0.5, False)
        for classes in 2, width // 8, 3 * width:
            head = torch.empty(classes, width), torch.empty(classes), index
            gpu.cross_entropy(h, *head, 0.5, errors := torch.empty(n, classes))
            gpu.cross_entropy_backward(torch.ones(()), h, head[0], index, errors, h)
        add_product(h, h, torch.empty(width, width), h)
        gpu.project(f[:, :rank], torch.empty(rank, rank), f[:, :rank])
        gpu.propagate(hub, f[:, :rank], f[:, :rank], True)


def launch_with_halves(f, adjacency):
    (n, ranks), h, weight = f.shape, torch.empty(len(f), 320), torch.empty(320, 320)
    rest = Mixing(adjacency, f, 3, 64, 64), torch.empty(3, 320), torch.tensor(0), 0.5
    deviations = gpu.layer(h, weight, *rest, h.half(), h)
    gpu.layer_backward(h, h.half(), h, weight, *rest, h, deviations)
    near, blocks = torch.empty(n, 2 * ranks // 3).chunk(2, 1), torch.empty(3, ranks // 3, 64)
    gpu.finish(near, blocks[:2], f, blocks, rest[1], None, *rest[2:], h.half(), h)


def launch_checks_and_candidates(dtype):
    """What only a GPU runs: the kernels' own checks, and every candidate for tuning."""
    for check in checks_for("triton", precision).values():
        list(check(gpu, Inputs(torch.device("cpu"), dtype, False, True, ROWS)))

    def launch_each(key, candidates, out, reads_out):
        for name, candidate in candidates.items():
            if name != "library":
                candidate(out)
        return next(iter(candidates))

    if precision == "fp32":
        changes = {"is_tuned": lambda like: True, "_card": str, "_chosen": launch_each}
        with mock.patch.multiple(tuning, **changes):
            launch_everything(dtype, 128, 320)


def compile_instead(function, *arguments, grid, warmup, **options):
    kernel = run(function, *arguments, grid=grid, warmup=True, **options)
    print(json.dumps({**usage(kernel), "precision": precision, "aligned": aligned}))


if __name__ == "__main__":
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
        )
    )
    run, triton.JITFunction.run = triton.JITFunction.run, compile_instead
    for precision in "fp32", "tf32", "bf16":
        torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        if aligned := "--more" in sys.argv:
            launch_checks_and_candidates(dtype)
            continue
        for aligned in True, False:
            launch_everything(dtype, *((128, 320) if aligned else (173, 333)))
