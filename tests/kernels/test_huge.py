"""More than 2³¹ elements in one tensor: `pytest -m huge`, with 17 GB free.

The input repeats a small one, so every row of the result is known from the small result.
"""

import pytest
import torch
from conftest import needs_gpu
from helpers import assert_close, ring

from allin_fast import AllIn
from allin_fast.distributed.ranks import ALONE
from allin_fast.graph.csr_builder import EdgeList
from allin_fast.graph.shard import Shard
from allin_fast.nn.chunked.stack import ChunkedStack
from allin_fast.ops.backends import kernels
from allin_kernels import plain
from allin_kernels.layout import Csr

pytestmark = [
    pytest.mark.huge,
    pytest.mark.parametrize(
        ("backend", "device"), [("cpu", "cpu"), pytest.param("triton", "cuda", marks=needs_gpu)]
    ),
]
PERIOD = 1009  # a prime, so that an offset which wraps lands on a different row


def copies_beyond_32_bits(width):
    return 2**31 // (PERIOD * width) + 20


def assert_repeats(actual, expected):
    expected, allowed = expected.float(), 1e-4 * expected.abs().max()
    assert all((copy - expected).abs().max() <= allowed for copy in actual.split(PERIOD))


def test_kernels(backend, device):
    run, copies = kernels(backend), copies_beyond_32_bits(128)
    small = torch.randn(PERIOD, 128, device=device)
    whole = small.repeat(copies, 1)
    assert whole.numel() > 2**31
    h, out, small = whole[:, :64], whole[:, 64:], small[:, :64].double()

    assert_close(run.gram(h, h, 1)[0], copies * small.T @ small)
    weight = torch.randn(64, 64, device=device)
    sums = run.project(h, weight, out)
    assert_repeats(out, small @ weight.double())
    assert_close(sums, copies * (small @ weight.double()).sum(0))
    run.expand(h, -weight[None], out)
    assert_repeats(out, -small @ weight.double())

    index = torch.arange(len(h) + 1, device=device)
    run.propagate(Csr(index, index[:-1].flip(0).int(), torch.ones(len(h), device=device)), h, out)
    assert_repeats(out, small.flip(0))

    affine, expected = torch.randn(3, 64, device=device), torch.empty_like(small)
    run.epilogue(h, affine, None, index[0], 0.0, out)
    plain.epilogue(small, affine.double(), None, index[0], 0.0, expected)
    assert_repeats(out, expected)
    affine_grad = run.epilogue_backward(h, h, affine, index[0], 0.0, out)
    small_grad = plain.epilogue_backward(small, small, affine.double(), index[0], 0.0, expected)
    assert_repeats(out, expected)
    assert_close(affine_grad, copies * small_grad)


def test_a_training_step(backend, device):
    """Scaled covariances act on many copies of a graph as they do on one."""
    width, copies = 1024, copies_beyond_32_bits(1024)
    settings = {"projection_dim": 8, "hops": 2, "walk_length": 0, "dropout": 0.0}
    model = AllIn(hidden_channels=width, num_layers=2, backend=backend, **settings).to(device)
    x, edges = torch.randn(PERIOD, 8, device=device), ring(PERIOD)
    y = torch.randn(PERIOD, width, device=device)
    expected = (model(x, edges.to(device)) * y).sum()
    gradients = torch.autograd.grad(expected, list(model.parameters()))

    edges = (edges[:, None] + PERIOD * torch.arange(copies)[:, None]).flatten(1)
    graph = Shard(EdgeList(edges, copies * PERIOD), False, ALONE).to(device)
    assert graph.num_nodes * model.out_channels > 2**31

    def share(h, rows):
        return (h * y[torch.arange(rows.start, rows.stop, device=device) % PERIOD]).sum() / copies

    loss = ChunkedStack(model, model.prepare(x.repeat(copies, 1), graph)).backpropagate(share)
    assert_close(loss, expected)
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        assert_close(parameter.grad, gradient)
