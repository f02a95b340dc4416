"""The shared form from z = [Z₀ | Z] on: A Z, the covariances' sums, and the gated sum.

It has the interface of `cpu.shared_layer`, but leaves H W to cuBLAS, so it takes no weight.
"""

from torch import Tensor

from .. import gpu
from ..layout import Mixing


def forward(
    z: Tensor, weight: None, gates: Tensor, bias: Tensor | None, mixing: Mixing
) -> tuple[Tensor, Tensor, Tensor | None]:
    shared = z[:, mixing.identity :]
    near, far, blocks, of_z = _applied(shared, gates, mixing)
    gpu.gated_sum(z, near, far, blocks, gates, bias, out := z.new_empty(shared.shape))
    return out, z, of_z


def backward(
    grad: Tensor,
    saved: tuple[Tensor, None, Tensor, Tensor, Tensor | None],
    mixing: Mixing,
    needs: tuple[bool, ...],
) -> tuple[Tensor, None, Tensor, Tensor]:
    (_, _, gates, z, of_z), f, grad = saved, mixing.factors, grad.contiguous()
    near, far, blocks, of_grad = _applied(grad, gates, mixing)
    z_grad = z.new_empty(z.shape)
    sums = gpu.gated_sum_backward(grad, z, near, far, blocks, gates, z_grad)
    # The gradient for the gate of Kₚ is <Fₚᵀ Z, Fₚᵀ grad>, summed over the graphs.
    if of_z is not None and of_grad is not None:
        by_column = (of_z * of_grad).sum(1)
    else:
        assert mixing.segments is not None
        pulled = sums.new_empty(f.shape)
        gpu.segment_product(grad, z[:, mixing.identity :], f, 1, mixing.segments, pulled)
        by_column = pulled.mul_(f).sum(0)
    gates_grad = gates.new_empty(len(gates))
    gates_grad[:2], gates_grad[2:] = sums[:2].sum(1), by_column.view(mixing.parts, -1).sum(1)
    return z_grad, None, gates_grad, sums[2]


def _applied(
    h: Tensor, gates: Tensor, mixing: Mixing
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """Returns A h, the `far` and `blocks` of `gated_sum`, and for one graph Fᵀ h."""
    adjacency, f, parts, _, _, segments = mixing
    gpu.propagate(adjacency, h, near := h.new_empty(h.shape))
    gains = gates[2:, None].expand(parts, f.shape[1] // parts).flatten()
    if segments is None:
        reduced = gpu.gram(f, h, 1)[0]
        return near, f, reduced * gains[:, None], reduced
    gpu.segment_product(f * gains.to(f.dtype), f, h, 1, segments, far := h.new_empty(h.shape))
    return near, far, None, None
