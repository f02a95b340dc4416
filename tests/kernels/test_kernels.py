"""Each kernel, alone, against dense float64 arithmetic."""

from importlib import import_module
from itertools import pairwise

import pytest
import torch
from conftest import HAS_GPU, Target, needs_gpu, needs_triton
from helpers import assert_close, error

from allin_fast.ops.backends import cpu_has_bfloat16, kernels
from allin_fast.ops.sparse import SparseMatrix
from allin_kernels import plain
from allin_kernels.layout import Epilogue, Mixing, Segments

TIGHT = 1e-5


def sliced(rows, columns, device):
    """Columns from the middle of a NaN-filled matrix, so that a stray read or write shows."""
    whole = torch.full((rows, columns + 5), torch.nan, device=device)
    return whole[:, 2 : 2 + columns].normal_()


def assert_contained(out):
    assert out._base[:, :2].isnan().all() and out._base[:, -3:].isnan().all()


def parts_of(parts, *matrices):
    return zip(*(matrix.double().tensor_split(parts, 1) for matrix in matrices), strict=True)


SHAPES = [(0, 6, 6, 3), (1, 3, 2, 3), (301, 51, 40, 3), (130, 450, 140, 1), (4500, 32, 128, 2)]


@pytest.mark.parametrize(("rows", "left_width", "right_width", "parts"), SHAPES)
def test_gram_and_expand(target, rows, left_width, right_width, parts):
    run = kernels(target.backend)
    left, right, out = (sliced(rows, w, target.device) for w in (left_width, *[right_width] * 2))
    blocks = run.gram(left, right, parts)
    run.expand(left, blocks, out)
    for block, (a, b, result) in zip(blocks, parts_of(parts, left, right, out), strict=True):
        expected = torch.zeros_like(block, dtype=torch.float64)
        expected[: a.shape[1], : b.shape[1]] = a.T @ b
        assert_close(block, expected, TIGHT)
        assert_close(result, a @ (a.T @ b), TIGHT)
    assert_contained(out)


@pytest.mark.parametrize(("rows", "left_width", "parts"), [(253, 384, 3), (7, 331, 1)])
def test_a_right_operand_gives_the_same_bits_wherever_it_lies(rows, left_width, parts):
    def placed(values, shift):
        return torch.empty(values.numel() + shift)[shift:].view_as(values).copy_(values)

    run, left, right = kernels("cpu"), sliced(rows, left_width, "cpu"), torch.randn(rows, 192)
    blocks, shifted = (run.gram(left, placed(right, shift), parts) for shift in (0, 4))
    assert_close(blocks, plain.gram(left.double(), right.double(), parts), TIGHT)
    assert torch.equal(blocks, shifted)
    outs, expected = torch.empty(2, rows, 192), torch.empty_like(right, dtype=torch.float64)
    for out, shift in zip(outs, (0, 4), strict=True):
        run.expand(left, placed(blocks, shift), out)
    plain.expand(left.double(), blocks.double(), expected)
    assert_close(outs[0], expected, TIGHT)
    assert torch.equal(*outs)


def test_column_major_and_broadcast_inputs(target):
    left = torch.randn(20, 70, device=target.device).T
    for right in torch.ones((), device=target.device).expand(70, 9), left[:1].expand(70, 20):
        blocks = kernels(target.backend).gram(left, right, 1)
        assert_close(blocks[0], left.double().T @ right.double(), TIGHT)


def test_project_returns_column_sums(target):
    x, out = sliced(333, 45, target.device), sliced(333, 70, target.device)
    basis = torch.randn(45, 70, device=target.device)
    sums = kernels(target.backend).project(x, basis, out)
    assert_close(out, x.double() @ basis.double(), TIGHT)
    assert_close(sums, out.double().sum(0), 1e-12)
    assert_contained(out)


@pytest.mark.parametrize("width", [1, 16, 25, 40, 64, 150])
def test_propagate_with_hubs_and_empty_rows(target, width):
    row = torch.cat([torch.randint(60, (300,)), torch.full((700,), 5), torch.full((129,), 61)])
    column, values = torch.randint(90, row.shape), torch.randn(row.shape)
    dense = torch.zeros(70, 90).double().index_put((row, column), values.double(), accumulate=True)
    matrix = SparseMatrix.from_entries(row, column, values, (70, 90)).to(target.device)
    h, out = sliced(90, width, target.device), sliced(70, width, target.device)
    sums = kernels(target.backend).propagate(matrix.rows, h, out, True)
    assert_close(out, dense @ h.double().cpu(), TIGHT)
    assert_close(sums, out.double().sum(0), 1e-12)
    assert_contained(out)


@pytest.mark.parametrize(
    ("key_width", "value_width", "parts"), [(10, 7, 3), (150, 140, 1), (2, 40, 3), (40, 2, 3)]
)
def test_segment_product(target, key_width, value_width, parts):
    ptr = torch.tensor([0, 5, 0, 1, 128, 31, 129, 2, 1100, 40, 0]).cumsum(0)
    widths = key_width, key_width, value_width, value_width
    q, k, v, out = (sliced(int(ptr[-1]), width, target.device) for width in widths)
    kernels(target.backend).segment_product(q, k, v, parts, Segments(ptr).to(target.device), out)
    for start, stop in pairwise(ptr.tolist()):
        for a, b, c, result in parts_of(parts, *(m[start:stop] for m in (q, k, v, out))):
            assert_close(result, a @ b.T @ c, 2 * TIGHT)
    assert_contained(out)


@pytest.mark.parametrize("sizes", [[2] * 70_000, [3, 20_000, 4]], ids=["many", "giant"])
def test_segment_product_at_the_extremes(target, sizes):
    if target == ("triton", "cpu") and len(sizes) > 3:
        pytest.skip("the interpreter has no grid limit to test")
    sizes = torch.tensor(sizes, device=target.device)
    ptr, batch = torch.cat([sizes[:1] * 0, sizes.cumsum(0)]), torch.repeat_interleave(sizes)
    f, v, out = (torch.randn(len(batch), 4, device=target.device) for _ in range(3))
    kernels(target.backend).segment_product(f, f, v, 1, Segments(ptr).to(target.device), out)
    f, v = f.double(), v.double()
    blocks = f.new_zeros(len(sizes), 4, 4).index_add(0, batch, f[:, :, None] * v[:, None])
    assert_close(out, (f[:, :, None] * blocks[batch]).sum(1), TIGHT)


def run_epilogue(target, y, affine, residual, seed, probability):
    out, seed = torch.full_like(y, torch.nan), torch.tensor(seed, device=y.device)
    kernels(target.backend).epilogue(y, affine, residual, seed, probability, out)
    return out


def kept(shape, seed, probability):
    return plain.dropped(torch.ones(shape).double(), torch.tensor(seed), probability)


@pytest.mark.parametrize(("rows", "width"), [(0, 8), (1, 65), (37, 5), (300, 320), (3, 2500)])
@pytest.mark.parametrize("probability", [0.0, 0.3])
def test_epilogue(target, rows, width, probability):
    y, residual, grad = (sliced(rows, width, target.device) for _ in range(3))
    affine, residual = (
        torch.randn(3, width, device=target.device),
        residual if probability else None,
    )
    inputs = [tensor.double().requires_grad_() for tensor in (y, affine)]
    bias, scale, shift = inputs[1]
    expected = torch.layer_norm(inputs[0] + bias, [width], scale, shift).relu()
    expected = expected * kept(y.shape, 7, probability).to(y.device) + (
        residual if probability else 0
    )
    assert_close(run_epilogue(target, y, affine, residual, 7, probability), expected, TIGHT)

    y_grad, seed = sliced(rows, width, target.device), torch.tensor(7, device=target.device)
    affine_grad = kernels(target.backend).epilogue_backward(
        grad, y, affine, seed, probability, y_grad
    )
    gradients = torch.autograd.grad(expected, inputs, grad.double())
    assert_close(y_grad, gradients[0], TIGHT)
    assert_close(affine_grad, gradients[1], TIGHT)


def test_nan_passes_through_the_relu(target):
    y, affine = torch.randn(4, 9, device=target.device), torch.ones(3, 9, device=target.device)
    y[2, 3] = torch.nan
    out = run_epilogue(target, y, affine, None, 0, 0.5)
    assert out[2].isnan().all() and out[[0, 1, 3]].isfinite().all()


@pytest.mark.parametrize(("probability", "share"), [(2**-24, 1), (1 - 2**-26, 0)])
def test_the_cpus_dropout_at_the_ends_of_its_range(probability, share):
    y, out = torch.zeros(2, 50, 70)
    kernels("cpu").epilogue(y, torch.ones(3, 70), None, torch.tensor(7), probability, out)
    assert (out != 0).float().mean() == share


def test_dropout_masks_look_independent():
    mask, other = (kept((2000, 320), seed, 0.25).bool().double() for seed in (1, 2))
    assert abs(mask.mean() - 0.75) < 0.003
    assert (mask.mean(0) - 0.75).abs().max() < 0.05
    for a, b in (mask, other), (mask[1:], mask[:-1]), (mask[:, 1:], mask[:, :-1]):
        assert torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1].abs() < 0.006


@needs_gpu
@pytest.mark.parametrize("mode", ["fp32", "tf32", "bf16"])
def test_gpu_products_are_as_accurate_as_pytorch(mode, monkeypatch):
    """Within twice the error of PyTorch's own product at the same precision."""
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", mode == "tf32")
    dtype = torch.bfloat16 if mode == "bf16" else torch.float32
    f, h = (torch.randn(100_000, width, device="cuda").to(dtype) for width in (128, 64))
    blocks, exact = kernels("triton").gram(f, h, 1), f.double().T @ h.double()
    assert error(blocks[0], exact) <= 2 * error(f.T @ h, exact)
    out, blocks = torch.empty_like(h), blocks.to(dtype)
    kernels("triton").expand(f, blocks, out)
    exact = f.double() @ blocks[0].double()
    assert error(out, exact) <= 2 * error(f @ blocks[0], exact)


@needs_gpu
def test_gpu_bfloat16_sum_at_a_hub_does_not_stick():
    column = torch.arange(13_161, device="cuda")
    matrix = SparseMatrix.from_entries(
        column * 0, column, torch.ones_like(column).float(), (1, 13_161)
    )
    ones = torch.ones(13_161, 8, device="cuda", dtype=torch.bfloat16)
    assert (matrix.times(ones, "triton") == torch.tensor(13_161.0).bfloat16()).all()


@pytest.mark.parametrize("backend", ["cpu", pytest.param("triton", id="gpu", marks=needs_gpu)])
def test_offsets_beyond_32_bits(backend):
    """Rows far apart in one buffer, of which only the pages touched are ever resident."""
    device, run = "cuda" if backend == "triton" else "cpu", kernels(backend)
    try:
        whole = torch.empty(35, 2**26, device=device)
    except RuntimeError:
        pytest.skip("cannot reserve 9.4 GB")
    h, out = whole[:, :16].normal_(), whole[:, 16:32]
    dense, index = h.clone(), torch.arange(35, device=device)
    blocks = run.gram(h, h, 1)
    run.expand(h, blocks, out)
    assert_close(out, dense @ (dense.T @ dense))
    run.segment_product(
        h, h, h, 1, Segments(index[[0, 0]] + index[[0, 1]] * 35).to(device), out.zero_()
    )
    assert_close(out, dense @ (dense.T @ dense))
    reverse = SparseMatrix.from_entries(
        index, index.flip(0), torch.ones(35, device=device), (35, 35)
    )
    run.propagate(reverse.rows, h, out)
    assert torch.equal(out, dense.flip(0))
    affine = torch.tensor([[0.0], [1.0], [0.0]], device=device).repeat(1, 16)
    run.epilogue(h, affine, None, index[0], 0.0, out)
    assert_close(out, torch.layer_norm(dense, [16]).relu())
    expected = torch.empty_like(dense)
    plain.epilogue_backward(dense, dense + 0, affine + 1, index[0], 0.0, expected)
    run.epilogue_backward(h, h, affine + 1, index[0], 0.0, out)
    assert_close(out, expected)


@pytest.mark.parametrize(
    ("rows", "identity", "adjacent", "width", "ranks"), [(70, 5, 4, 21, 21), (600, 16, 16, 80, 96)]
)
@pytest.mark.parametrize("in_place", [False, True])
def test_layer(target, rows, identity, adjacent, width, ranks, in_place):
    if target == ("triton", "cpu"):
        rows = min(rows, 100)
    run, device = kernels(target.backend), target.device
    row = torch.cat([torch.randint(rows, (4 * rows,)), torch.full((200,), 5)])
    column, values = torch.randint(rows, row.shape), torch.randn(row.shape) / 4
    dense = torch.zeros(rows, rows).index_put((row, column), values, accumulate=True).to(device)
    matrix = SparseMatrix.from_entries(row, column, values, (rows, rows)).to(device)
    shapes = (rows, width), (width, width), (3, width), (rows, width), (rows, ranks)
    h, weight, affine, grad, factors = (torch.randn(shape, device=device) for shape in shapes)
    factors, seed = factors / rows**0.5, torch.tensor(7, device=device)

    inputs = [tensor.double().requires_grad_() for tensor in (h, weight, affine)]
    of_identity, of_adjacent, rest = (inputs[0] @ inputs[1]).tensor_split(
        [identity, identity + adjacent], 1
    )
    covariances = [f @ (f.T @ z) for f, z in parts_of(3, factors, rest)]
    mixed = torch.cat([of_identity, dense.double() @ of_adjacent, *covariances], 1)
    expected = torch.layer_norm(mixed + inputs[2][0], [width], *inputs[2][1:]).relu()
    expected = expected * kept(h.shape, 7, 0.3).to(device) + inputs[0]

    mixing, source = Mixing(matrix.rows, factors, 3, identity, adjacent), h.clone()
    y, out = torch.full_like(h, torch.nan), source if in_place else torch.full_like(h, torch.nan)
    run.layer(source, weight, mixing, affine, seed, 0.3, y, out)
    assert_close(y, mixed, TIGHT)
    assert_close(out, expected, TIGHT)

    gradients = torch.autograd.grad(expected, inputs, grad.double())
    mixing, out = mixing._replace(adjacency=matrix.columns), grad if in_place else out
    found = run.layer_backward(grad, y, h, weight, mixing, affine, seed, 0.3, out)
    for ours, exact in zip((out, *found), gradients, strict=True):
        assert_close(ours, exact, TIGHT)


@pytest.mark.parametrize(
    ("width", "density"), [(21, 0.3), (128, 0.0), (128, 1.0), (150, 0.25), (201, 0.4)]
)
def test_skipping_zeros_changes_no_result_of_the_layer(monkeypatch, width, density):
    rows, run, seed = 1100, kernels("cpu"), torch.tensor(7)
    matrix = SparseMatrix.from_entries(
        *torch.randint(rows, (2, 3000)), torch.rand(3000), (rows,) * 2
    )
    h, grad = torch.randn(2, rows, width)
    h, weight = h * (torch.rand_like(h) < density), torch.randn(width, width)
    mixing, affine = Mixing(matrix.rows, torch.randn(rows, 12) / 30, 3, 5, 4), torch.randn(3, width)

    def results(skips):
        monkeypatch.setattr(import_module("allin_kernels.cpu.layer"), "pays", lambda *_: skips)
        y, out, h_grad = torch.full((3, rows, width), torch.nan)
        run.layer(h, weight, mixing, affine, seed, 0.3, y, out)
        return (
            y,
            out,
            h_grad,
            *run.layer_backward(grad, y, h, weight, mixing, affine, seed, 0.3, h_grad),
        )

    for skipped, dense in zip(results(True), results(False), strict=True):
        assert_close(skipped, dense, TIGHT)


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize(("count", "width"), [(1, 70), (2, 70), (1, 21), (1, 201), (2, 320)])
def test_the_cpu_layer_replays_its_input_block_by_block(monkeypatch, count, width, skips):
    monkeypatch.setattr(import_module("allin_kernels.cpu.layer"), "pays", lambda *_, **__: skips)
    rows, run, seed = 1101, kernels("cpu"), torch.tensor(7)
    matrix = SparseMatrix.from_entries(
        *torch.randint(rows, (2, 3000)), torch.rand(3000), (rows,) * 2
    )
    mixing, affine = Mixing(matrix.rows, torch.randn(rows, 12) / 30, 3, 5, 4), torch.randn(3, width)
    (y, grad), weight = torch.randn(2, rows, width), torch.randn(width, width)
    earlier = [
        Epilogue(torch.randn(rows, width), torch.randn(3, width), seed + i) for i in range(count)
    ]
    cpu = Target("cpu", "cpu")
    h = sum(run_epilogue(cpu, *each[:2], None, int(each.seed), 0.5) for each in earlier)

    def gradients(given):
        out = torch.full_like(y, torch.nan)
        found = run.layer_backward(grad, y, given, weight, mixing, affine, seed, 0.5, out)
        return out * (h != 0) if skips else out, *found

    for replayed, stored in zip(gradients(earlier), gradients(h), strict=True):
        assert_close(replayed, stored, TIGHT)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", id="gpu", marks=needs_gpu)])
@needs_triton
def test_a_product_added_in_place(device):
    if device == "cpu" and HAS_GPU:
        pytest.skip("the kernels run on the GPU instead")
    from allin_kernels.gpu.expand import add_product

    left, right, out = (torch.randn(s, device=device) for s in ((150, 40), (70, 40), (150, 70)))
    expected = out.double() + left.double() @ right.double().T
    add_product(out, left, right.T, out)
    assert_close(out, expected, TIGHT)


@pytest.mark.skipif(not cpu_has_bfloat16(), reason="needs AVX-512 BF16")
@pytest.mark.parametrize(("rows", "left_width", "right_width", "parts"), SHAPES)
def test_cpu_bfloat16_is_exact_for_rounded_operands(rows, left_width, right_width, parts):
    run = kernels("cpu-bfloat16")
    left, right, out = (sliced(rows, w, "cpu") for w in (left_width, *[right_width] * 2))
    blocks, expected = run.gram(left, right, parts), torch.empty_like(out, dtype=torch.float64)
    left_in, right_in, blocks_in = (each.bfloat16().double() for each in (left, right, blocks))
    assert_close(blocks, plain.gram(left_in, right_in, parts), TIGHT)
    run.expand(left, blocks, out)
    plain.expand(left_in, blocks_in, expected)
    assert_close(out, expected, TIGHT)
    assert_contained(out)


@pytest.mark.parametrize(
    ("rows", "width", "parts"), [(0, 6, 3), (301, 200, 3), (40, 450, 1), (900, 801, 2)]
)
def test_a_matrix_with_itself(target, rows, width, parts):
    matrix = sliced(rows, width, target.device)
    run = kernels(target.backend)
    assert_close(run.gram(matrix, matrix, parts), plain.gram(*[matrix.double()] * 2, parts), TIGHT)
