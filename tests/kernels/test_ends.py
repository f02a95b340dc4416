"""The kernels at a network's two ends, and dropout alone, against dense float64 arithmetic."""

import pytest
import torch
from helpers import assert_close, assert_same_gradients

from allin_fast.nn.dropout import dropped
from allin_fast.ops.backends import kernels
from allin_fast.ops.head import CrossEntropyHead
from allin_fast.ops.input_layer import InputLayer
from allin_fast.ops.sparse import SparseMatrix
from allin_kernels import plain
from allin_kernels.layout import Epilogue

TIGHT = 1e-5


def kept(shape, seed, probability):
    return plain.dropped(torch.ones(shape, device=seed.device).double(), seed, probability)


@pytest.mark.parametrize("shape", [(0, 4), (1, 1), (37, 21), (9, 300)])
def test_dense_and_sparse_dropout_have_the_epilogues_mask(target, shape):
    x, seed = torch.randn(shape, device=target.device).relu(), torch.tensor(7).to(target.device)
    expected = x.requires_grad_() * kept(shape, seed, 0.4)
    assert_same_gradients(dropped(x, seed, 0.4, target.backend), expected, [x], TIGHT)
    sparse = dropped(SparseMatrix.from_tensor(x.detach()), seed, 0.4, target.backend)
    assert_close(sparse.to_dense(), expected, TIGHT)
    assert_close(sparse.T.to_dense(), expected.T, TIGHT)


@pytest.mark.parametrize(
    ("rows", "columns", "width"), [(1, [3], 5), (70, [40, 2], 21), (600, [130, 1, 35], 64)]
)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_input_layer(target, rows, columns, width, is_sparse):
    rows, device = min(rows, 100) if target == ("triton", "cpu") else rows, target.device
    lefts = [torch.randn(rows, each, device=device).relu() for each in columns]
    weight = torch.randn(sum(columns), width, device=device, requires_grad=True)
    affine = torch.randn(3, width, device=device, requires_grad=True)
    seed, (bias, scale, shift) = torch.tensor(7, device=device), affine.double()
    y = torch.cat(lefts, 1).double() @ weight.double()
    expected = torch.layer_norm(y + bias, [width], scale, shift).relu() * kept(y.shape, seed, 0.3)

    lefts[0] = SparseMatrix.from_tensor(lefts[0]) if is_sparse else lefts[0]
    epilogue = Epilogue(kernels(target.backend).empty(rows, width, weight), affine, seed)
    found = InputLayer.apply(lefts, epilogue, 0.3, target.backend, affine, weight)
    assert_same_gradients(found, expected, [weight, affine], TIGHT)


@pytest.mark.parametrize(
    ("rows", "width", "classes"), [(9, 3, 2), (70, 21, 7), (1300, 128, 40), (20, 16, 700)]
)
@pytest.mark.parametrize("size", [1, 100], ids=["plain", "logits beyond exp's range"])
@pytest.mark.parametrize("share", [0.0, 0.1, 1.0])
def test_cross_entropy_skips_rows_without_a_target(target, rows, width, classes, size, share):
    rows = min(rows, 100) if target == ("triton", "cpu") else rows
    shapes = (rows, width), (classes, width), (classes,)
    h, weight, bias = (torch.randn(s).to(target.device).requires_grad_() for s in shapes)
    targets = torch.randint(classes, [rows]).where(torch.rand(rows) < share, -100).to(h.device)
    logits = h.double() @ weight.double().T + size * bias.double()
    expected = torch.nn.functional.cross_entropy(logits, targets, reduction="sum") / 5
    found = CrossEntropyHead.apply(h, weight, size * bias, targets, 5, target.backend)
    assert_same_gradients(found, expected, [h, weight, bias], TIGHT)
