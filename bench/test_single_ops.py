"""Each op beside plain PyTorch, at the sizes of one ogbn-arxiv layer."""

from functools import partial

import pytest
import torch
from machine import BACKEND, DEVICE
from workloads import random, with_gradients

from allin_fast.ops.covariance import covariance
from allin_fast.ops.epilogue import epilogue
from allin_fast.ops.products import expand, gram, linear
from allin_fast.ops.project import project

slow = partial(pytest.param, marks=pytest.mark.full)
both = pytest.mark.parametrize("who", ["allin_fast", "pytorch"])


@both
def test_project(checked, workload, who):
    x, basis = random(workload.nodes, 128), random(128, 128)

    def plain():
        out = x @ basis
        return out, out.sum(0)

    work = 2 * x.numel() * 128, 2 * x.nbytes
    checked(plain if who == "pytorch" else lambda: project(x, basis, BACKEND), plain, work=work)


@both
def test_gram(checked, workload, who):
    f, h = random(workload.nodes, 3 * 128), random(workload.nodes, 3 * 64)

    def plain():
        return torch.stack([a.T @ b for a, b in zip(f.chunk(3, 1), h.chunk(3, 1), strict=True)])

    work = 2 * f.numel() * 64, f.nbytes + h.nbytes
    checked(plain if who == "pytorch" else lambda: gram(f, h, 3, BACKEND), plain, work=work)


@both
def test_expand(checked, workload, who):
    f, blocks = random(workload.nodes, 3 * 128), random(3, 128, 64)

    def plain():
        return torch.cat([a @ b for a, b in zip(f.chunk(3, 1), blocks, strict=True)], 1)

    contender = plain if who == "pytorch" else lambda: expand(f, blocks, 3 * 64, BACKEND)
    checked(contender, plain, work=(2 * f.numel() * 64, 1.5 * f.nbytes))


@both
def test_linear_with_gradients(checked, workload, who):
    h, weight = random(workload.nodes, 320, grad=True), random(320, 320, grad=True)
    cotangent = random(workload.nodes, 320)

    def run(backend):
        return lambda: with_gradients(linear(h, weight, backend), cotangent, h, weight)

    work = 6 * h.numel() * 320, 6 * h.nbytes
    checked(run("torch" if who == "pytorch" else BACKEND), run("torch"), work=work)


@both
def test_epilogue_with_gradients(checked, workload, who):
    y, affine = random(workload.nodes, 320, grad=True), random(3, 320, grad=True)
    residual, cotangent = random(*y.shape), random(*y.shape)
    seed = torch.tensor(0, device=DEVICE)

    def plain(dropout):
        out = torch.layer_norm(y + affine[0], [320], affine[1], affine[2]).relu()
        return with_gradients(torch.dropout(out, dropout, True) + residual, cotangent, y, affine)

    def fused(dropout):
        out = epilogue(y, affine, residual, seed, dropout, BACKEND)
        return with_gradients(out, cotangent, y, affine)

    contender = plain if who == "pytorch" else fused  # masks differ, so it is checked without
    work = 0, 6 * y.nbytes
    checked(lambda: contender(0.5), lambda: plain(0.0), lambda: contender(0.0), work)


@torch.compile(dynamic=False)
def _compiled(f, h):
    return f @ (f.T @ h)


@pytest.mark.parametrize("who", ["allin_fast", "factored", slow("factored_compiled"), "dense"])
@pytest.mark.parametrize("nodes", [1000, 10_000, slow(30_000), slow(169_343)])
def test_covariance(checked, nodes, who):
    if who == "dense" and nodes > 30_000:
        pytest.skip("K would take 115 GB")
    f, h = random(nodes, 128), random(nodes, 64)
    k = f @ f.T if who == "dense" else None
    contenders = {
        "allin_fast": lambda: covariance(f, f, h, [], 1, BACKEND),
        "factored": lambda: f @ (f.T @ h),
        "factored_compiled": lambda: _compiled(f, h),
        "dense": lambda: k @ h,
    }
    checked(contenders[who], lambda: f.double() @ (f.double().T @ h.double()))
