"""A linear head with its cross-entropy. One pass overwrites the logits with their gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..layout import ceil_div
from .common import Rows, launch, load_tile, power_of_2, store_tile
from .expand import expand
from .gram import gram
from .tuning import fastest

_FLOATS, _MOST_COLUMNS = 1024, 256  # the size of a program's tile


@triton.jit
def _logits(
    products: tl.tensor,
    bias: tl.tensor,
    rows: tl.tensor,
    nodes: tl.tensor,
    columns: tl.tensor,
    CLASSES: tl.constexpr,
) -> tl.tensor:
    tile = load_tile(products, CLASSES, rows, nodes, columns, CLASSES)
    return tile + tl.load(bias + columns, columns < CLASSES, other=float("-inf"))[None, :]


@triton.jit(do_not_specialize=["nodes"])
def softmax_error_kernel(
    products: tl.tensor,  # [nodes, CLASSES], contiguous. The errors replace them
    bias: tl.tensor,
    targets: tl.tensor,
    share: tl.tensor,
    losses: tl.tensor,  # [programs]
    nodes: tl.tensor,
    CLASSES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    target = tl.load(targets + rows, rows < nodes, other=-1)
    top, mass = tl.full((ROWS,), float("-inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    chosen = tl.zeros((ROWS,), tl.float32)
    for first in range(0, CLASSES, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        logits = _logits(products, bias, rows, nodes, columns, CLASSES)
        higher = tl.maximum(top, tl.max(logits, 1))
        mass = mass * tl.exp(top - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
        top = higher
        chosen += tl.sum(tl.where(columns[None, :] == target[:, None], logits, 0.0), 1)
    for first in range(0, CLASSES, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        logits = _logits(products, bias, rows, nodes, columns, CLASSES)
        error = tl.exp(logits - top[:, None]) / mass[:, None]
        error -= (columns[None, :] == target[:, None]).to(tl.float32)
        error = tl.where((target >= 0)[:, None], error * share, 0.0)
        store_tile(products, CLASSES, rows, rows < nodes, columns, CLASSES, error)
    loss = tl.where(target >= 0, tl.log(mass) + (top - chosen), 0.0)
    tl.store(losses + tl.program_id(0), tl.sum(loss) * share)


def cross_entropy(
    h: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, share: float, out: Tensor
) -> Tensor:
    expand(h, weight.T[None], out)
    columns = min(_MOST_COLUMNS, power_of_2(len(bias)))

    def run(tile: Rows, out: Tensor) -> Tensor:
        losses = out.new_empty(ceil_div(len(h), tile.rows), dtype=torch.float32)
        launch(
            softmax_error_kernel, len(losses),
            out, bias, targets, share, losses, len(h), len(bias), tile.rows, columns,
            num_warps=tile.warps,
        )  # fmt: skip
        return losses.sum()

    first = Rows(_FLOATS // columns, 4)
    return fastest("cross-entropy", run, first, out, out, len(bias), reads_out=True)


def cross_entropy_backward(
    grad: Tensor, h: Tensor, weight: Tensor, targets: Tensor, errors: Tensor, out: Tensor
) -> tuple[Tensor, Tensor]:
    errors = errors * grad
    torch.mm(errors.to(h.dtype), weight.to(h.dtype), out=out)
    return gram(errors, h, 1)[0], errors.sum(0)
