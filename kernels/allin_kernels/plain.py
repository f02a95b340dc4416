"""Every kernel in plain PyTorch, for any device, in float32 or float64."""

import torch
from torch import Tensor

from . import dropout, padding, whitening
from .layout import Csr, Epilogue, Mixing, Segments, ceil_div, widest_float

_GRAM_ROWS = 8192  # rows summed in the working precision before float64 takes over


def empty(rows: int, columns: int, like: Tensor) -> Tensor:
    """A fresh matrix for a kernel to fill."""
    return like.new_empty(rows, columns)


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    with torch.autocast(left.device.type, enabled=False):
        return left @ right


def _column_sums(matrix: Tensor) -> Tensor:
    return matrix.sum(0, dtype=widest_float(matrix.device))


def project(x: Tensor, basis: Tensor, out: Tensor) -> Tensor:
    """out = x @ basis. Returns out's column sums, in float64."""
    return _column_sums(out.copy_(_matmul(x, basis)))


def propagate(matrix: Csr, h: Tensor, out: Tensor, with_sums: bool = False) -> Tensor | None:
    """out = matrix @ h. Returns out's column sums, in float64, if asked."""
    if out.numel():
        product = torch.nn.functional.embedding_bag(
            matrix.columns.long(),
            h.contiguous(),
            matrix.offsets,
            mode="sum",
            per_sample_weights=matrix.values.to(h.dtype),
            include_last_offset=True,
        )
        out.copy_(product)
    return _column_sums(out) if with_sums else None


def gram(left: Tensor, right: Tensor, parts: int) -> Tensor:
    """leftₚᵀ @ rightₚ for each part, as [parts, a, b]. Narrower parts are padded with zeros."""
    shape = parts, ceil_div(left.shape[1], parts), ceil_div(right.shape[1], parts)
    blocks = left.new_zeros(shape, dtype=widest_float(left.device))
    for block, a, b in zip(
        blocks, left.tensor_split(parts, 1), right.tensor_split(parts, 1), strict=True
    ):
        for a_rows, b_rows in zip(a.split(_GRAM_ROWS), b.split(_GRAM_ROWS), strict=True):
            block[: a.shape[1], : b.shape[1]] += _matmul(a_rows.T, b_rows)
    return blocks.to(left.dtype)


def expand(left: Tensor, blocks: Tensor, out: Tensor) -> None:
    """outₚ = leftₚ @ blocks[p] for each part, with blocks padded as `gram` returns them."""
    parts = len(blocks)
    for block, a, target in zip(
        blocks, left.tensor_split(parts, 1), out.tensor_split(parts, 1), strict=True
    ):
        target.copy_(_matmul(a, block[: a.shape[1], : target.shape[1]]))


def covariance(q: Tensor, k: Tensor, v: Tensor, parts: int, out: Tensor) -> None:
    """outₚ = qₚ @ kₚᵀ @ vₚ for each part. `out` may be v."""
    expand(q, gram(k, v, parts), out)


def segment_product(
    q: Tensor, k: Tensor, v: Tensor, parts: int, segments: Segments, out: Tensor
) -> None:
    """outₚ = qₚ @ kₚᵀ @ vₚ for each part, within each segment's rows."""
    for *inputs, target in zip(*(m.tensor_split(parts, 1) for m in (q, k, v, out)), strict=True):
        target.copy_(padding.per_graph(padding.product, segments.ptr, *inputs))


def whiten(t: Tensor, y: Tensor | None, parts: int, ptr: Tensor, ridge: float, out: Tensor) -> None:
    """out = whitening.whiten(t, y, parts, ptr, ridge)."""
    out.copy_(whitening.whiten(t, y, parts, ptr, ridge))


def _gated(near: Tensor, far: Tensor, blocks: Tensor | None, gates: Tensor) -> Tensor:
    return gates[1] * near + (far if blocks is None else _matmul(far, blocks))


def gated_sum(
    z: Tensor,
    near: Tensor,
    far: Tensor,
    blocks: Tensor | None,
    gates: Tensor,
    bias: Tensor | None,
    out: Tensor,
) -> None:
    """out = gates[0] Z₀ + gates[1] near + far @ blocks + bias, where z = [Z₀ | Z].

    Without `blocks`, `far` is added as it is.
    """
    total = gates[0] * z.chunk(2, 1)[0] + _gated(near, far, blocks, gates)
    out.copy_(total if bias is None else total + bias)


def gated_sum_backward(
    grad: Tensor,
    z: Tensor,
    near: Tensor,
    far: Tensor,
    blocks: Tensor | None,
    gates: Tensor,
    out: Tensor,
) -> Tensor:
    """out = [gates[0] grad | gates[1] near + far @ blocks], which is the gradient for z.

    Returns the column sums of grad Z₀, of near Z and of grad, as [3, width].
    """
    out.copy_(torch.cat([gates[0] * grad, _gated(near, far, blocks, gates)], 1))
    identity, shared = z.chunk(2, 1)
    return torch.stack([grad * identity, near * shared, grad]).sum(1)


def _mix(bits: Tensor) -> Tensor:
    bits = (bits ^ (bits >> 16)) * dropout.MULTIPLIER_1 & 0xFFFFFFFF
    bits = (bits ^ (bits >> 15)) * dropout.MULTIPLIER_2 & 0xFFFFFFFF
    return bits ^ (bits >> 15)


def is_kept(rows: Tensor, columns: Tensor, seed: Tensor, probability: float) -> Tensor:
    """The dropout mask at these int64 positions."""
    counters = _mix(_mix(rows + (seed >> 32)) ^ (seed & 0xFFFFFFFF)) + columns * dropout.STRIDE
    return _mix(counters & 0xFFFFFFFF) >> 8 >= dropout.threshold_and_gain(probability)[0]


def dropped(values: Tensor, seed: Tensor, probability: float) -> Tensor:
    if not probability:
        return values
    rows, columns = (torch.arange(size, device=values.device) for size in values.shape)
    gain = dropout.threshold_and_gain(probability)[1]
    return values * is_kept(rows[:, None], columns, seed, probability) * gain


def drop(x: Tensor, seed: Tensor, probability: float, out: Tensor) -> None:
    """out = dropout(x). `dropout` describes `seed`."""
    out.copy_(dropped(x, seed, probability))


def drop_entries(csr: Csr, seed: Tensor, probability: float, is_transposed: bool) -> Csr:
    """`drop` for a sparse matrix. With `is_transposed`, it gets the transposed mask."""
    rows, columns = csr.entry_rows(), csr.columns.long()
    kept = is_kept(*((columns, rows) if is_transposed else (rows, columns)), seed, probability)
    return csr._replace(values=csr.values * kept * dropout.threshold_and_gain(probability)[1])


def _normalised(y: Tensor) -> tuple[Tensor, Tensor]:
    centred = y - y.mean(1, keepdim=True)
    inverse_deviation = (centred.square().mean(1, keepdim=True) + dropout.NORM_EPSILON).rsqrt()
    return centred * inverse_deviation, inverse_deviation


def epilogue(
    y: Tensor,
    affine: Tensor,
    residual: Tensor | None,
    seed: Tensor,
    probability: float,
    out: Tensor,
) -> None:
    """out = dropout(relu(layer_norm(y + bias) * scale + shift)) + residual.

    `affine` [3, width] holds bias, scale and shift. `dropout` describes `seed`. `out` may be
    `residual`.
    """
    out.copy_(finished(y, affine, residual, seed, probability))


def finished(
    y: Tensor, affine: Tensor, residual: Tensor | None, seed: Tensor, probability: float
) -> Tensor:
    bias, scale, shift = affine
    value = dropped((_normalised(y + bias)[0] * scale + shift).relu(), seed, probability)
    return value if residual is None else value + residual


def epilogue_backward(
    grad: Tensor, y: Tensor, affine: Tensor, seed: Tensor, probability: float, out: Tensor
) -> Tensor:
    """out = the gradient for y. Returns the gradient for `affine`."""
    y_grad, affine_grad = epilogue_gradients(grad, y, affine, seed, probability)
    out.copy_(y_grad)
    return affine_grad


def epilogue_gradients(
    grad: Tensor, y: Tensor, affine: Tensor, seed: Tensor, probability: float
) -> tuple[Tensor, Tensor]:
    bias, scale, shift = affine
    unit, inverse_deviation = _normalised(y + bias)
    active = dropped(grad, seed, probability).masked_fill(unit * scale + shift <= 0, 0)
    scaled = active * scale
    along = (scaled * unit).mean(1, keepdim=True)
    out = (scaled - scaled.mean(1, keepdim=True) - unit * along) * inverse_deviation
    return out.to(y.dtype), torch.stack([out.sum(0), (active * unit).sum(0), active.sum(0)])


def input_layer(
    lefts: list[Tensor],
    weight: Tensor,
    is_begun: bool,
    epilogue: Epilogue,
    probability: float,
    out: Tensor,
) -> None:
    """Fills epilogue.y with cat(lefts, 1) @ weight, and `out` with the epilogue's output.

    There are three `lefts` at most. With `is_begun`, the product is added to what y holds already.
    """
    y, affine, seed = epilogue
    product = _matmul(torch.cat([y[:, :0], *lefts], 1), weight)
    y.copy_(y + product if is_begun else product)
    out.copy_(finished(y, affine, None, seed, probability))


def input_layer_backward(
    grad: Tensor, lefts: list[Tensor], epilogue: Epilogue, probability: float, y_grad: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Returns the gradients for weight and affine, and fills `y_grad` if it is given."""
    y_grad = torch.empty_like(epilogue.y) if y_grad is None else y_grad
    affine_grad = epilogue_backward(grad, *epilogue, probability, y_grad)
    return gram(torch.cat([y_grad[:, :0], *lefts], 1), y_grad, 1)[0], affine_grad


def _mixed(z: Tensor, mixing: Mixing, out: Tensor) -> Tensor:
    adjacency, factors, parts, identity, adjacent, segments = mixing
    sources, targets = (m.tensor_split([identity, identity + adjacent], 1) for m in (z, out))
    targets[0].copy_(sources[0])
    propagate(adjacency, sources[1], targets[1])
    if segments is None:
        covariance(factors, factors, sources[2], parts, targets[2])
    else:
        segment_product(factors, factors, sources[2], parts, segments, targets[2])
    return out


def layer(
    h: Tensor,
    weight: Tensor,
    mixing: Mixing,
    affine: Tensor,
    seed: Tensor,
    probability: float,
    y: Tensor,
    out: Tensor,
) -> None:
    """y = each operator on its columns of h @ weight; out = epilogue(y) + h. It may be
    h."""
    _mixed(_matmul(h, weight), mixing, y)
    epilogue(y, affine, h, seed, probability, out)


def layer_backward(
    grad: Tensor,
    y: Tensor,
    h: Tensor,
    weight: Tensor,
    mixing: Mixing,
    affine: Tensor,
    seed: Tensor,
    probability: float,
    out: Tensor,
) -> tuple[Tensor, Tensor]:
    """out = the gradient for h, and may be `grad` or h. Returns those for weight and affine."""
    y_grad = torch.empty_like(y)
    affine_grad = epilogue_backward(grad, y, affine, seed, probability, y_grad)
    z_grad = _mixed(y_grad, mixing, torch.empty_like(y))
    weight_grad = gram(h, z_grad, 1)[0]
    out.copy_(grad + _matmul(z_grad, weight.T))
    return weight_grad, affine_grad


def cross_entropy(
    h: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, share: float, out: Tensor
) -> Tensor:
    """Returns `share` times the summed loss of the logits h @ weight.T + bias. Rows with a negative
    target do not count. In the others, the contiguous `out` gets the logits' gradient."""
    logs = (_matmul(h, weight.T) + bias).log_softmax(1)
    is_target = targets[:, None] == torch.arange(len(bias), device=h.device)
    out.copy_((logs.exp() - is_target.to(logs.dtype)).where(targets[:, None] >= 0, 0) * share)
    return -logs.where(is_target, 0).sum() * share


def cross_entropy_backward(
    grad: Tensor, h: Tensor, weight: Tensor, targets: Tensor, errors: Tensor, out: Tensor
) -> tuple[Tensor, Tensor]:
    """out = the gradient for h. Returns those for weight and bias. `errors` is the forward out."""
    out.copy_(_matmul(errors, weight * grad))
    return gram(errors, h, 1)[0] * grad, errors.sum(0) * grad
