"""The operators' weights, and how their outputs are joined: what layer and model share."""

from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedParameter, is_lazy
from torch.nn.utils.rnn import pad_sequence

from allin_kernels.layout import HALF_GAIN

from ..core import checks
from ..core.tensors import plus
from ..operators.operators import Operators
from ..ops import listed
from ..ops.backends import for_products
from ..ops.gated import Applied, gated_layer
from ..ops.join import sum_slices
from ..ops.mix import mix
from ..ops.products import gram, linear
from ..ops.slices import expand_slices
from ..ops.sparse import SparseMatrix, product
from .schedule import Schedule, choose_schedule

# For "shared", chosen on validation data as docs/layer.md describes.
SHARED_HOPS, SHARED_SCALE = 4, "whitened"
_OWN_GATE, _LOCAL_GATE, _FIRST_GATE = 0.5, 0.6, 0.0  # I, A and K₀
_LATER_GATES = 0.7  # the sum of those of the later K
_SHARED_GAIN = 0.4  # of its first weights, over Glorot's, unless the input is narrow
_NARROW = 16  # input channels


def shared_rank(in_channels: int) -> int:
    """Hidden states gain nothing from over 8 components, but bags of words do. A narrow input
    is kept whole, which needs no turning."""
    return 8 if _NARROW < in_channels <= 128 else 16


class Precomputed(NamedTuple):
    lefts: list[Tensor]  # H and A H, which may be joined; and the factors F of nodes and of edges
    reduced: list[Tensor]  # Hᵀ F for each F
    hops: int


Folded = Precomputed  # its name in released pickles


class Mixer(nn.Module):
    """`weight` is [in, columns], with slices for I, A, K₀ … Kₖ and the edge operators in turn.

    Under "shared" it has one slice for I and one for all the rest. With in_channels = -1
    it is made by `materialize`, or by loading a state.
    """

    is_shared = False  # released pickles lack it

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hops: int,
        combine: str,
        operators: str = "IAK",
        edge_operators: bool = False,
    ) -> None:
        super().__init__()
        is_summed = checks.one_of("combine", combine, ("sum", "concat", "shared")) != "concat"
        self.is_shared = combine == "shared"
        counts = [int("I" in operators), int("A" in operators), (hops + 1) * ("K" in operators)]
        counts.append((hops + 1) * edge_operators)
        self.out_channels = out_channels
        self.columns = out_channels * sum(counts) if is_summed else out_channels
        slices = iter(torch.empty(self.columns, device="meta").tensor_split(sum(counts)))
        self.widths = [sum(len(next(slices)) for _ in range(count)) for count in counts]
        self.weight: nn.Parameter = UninitializedParameter()  # type: ignore[assignment]
        self.gates = nn.Parameter(torch.ones(sum(counts))) if is_summed else None
        if self.is_shared:
            if not any(counts[1:]):
                raise ValueError("combine='shared' needs the operator A or K")
            self.columns = out_channels * (counts[0] + 1)
            self._reset_gates()
        if in_channels != -1:
            self.materialize(in_channels)

    def materialize(self, in_channels: int) -> None:
        if isinstance(self.weight, UninitializedParameter):
            with checks.reusable():
                self.weight.materialize((in_channels, self.columns))
                self.reset_parameters()

    def reset_parameters(self) -> None:
        if not is_lazy(self.weight):
            bound = (6 / (self.weight.shape[0] + self.out_channels)) ** 0.5  # Glorot
            bound *= _SHARED_GAIN if self.is_shared and self.weight.shape[0] > _NARROW else 1
            nn.init.uniform_(self.weight, -bound, bound)
        self._reset_gates()

    @torch.no_grad()
    def _reset_gates(self) -> None:
        if self.gates is not None and self.is_shared:
            counts = [width // self.out_channels for width in self.widths]
            own, local, *covariances = self.gates.split(counts)
            own.fill_(_OWN_GATE)
            local.fill_(_LOCAL_GATE)
            for hops in covariances:
                hops.fill_(_LATER_GATES / max(1, len(hops) - 1))[: int(len(hops) > 1)] = _FIRST_GATE
        elif self.gates is not None:
            self.gates.fill_(1)

    def gated_weight(self) -> Tensor:
        if self.gates is None or self.is_shared:
            return self.weight
        return (self.weight.unflatten(1, (-1, self.out_channels)) * self.gates[:, None]).flatten(1)

    def unshared(self, weight: Tensor) -> Tensor:
        """The gated weight with a slice for every operator, as under "sum"."""
        if not self.is_shared or self.gates is None:
            return weight
        own, shared = weight.split([self.widths[0], self.out_channels], 1)
        whole = torch.cat([own, shared.repeat(1, sum(self.widths[1:]) // self.out_channels)], 1)
        return whole * self.gates.repeat_interleave(self.out_channels)

    @property
    def slices(self) -> list[int]:
        """The weight's columns for I, for A, and for all the hops of each of `used_factors`."""
        return self.widths[:2] + [width for width in self.widths[2:] if width]

    def forward(
        self,
        h: Tensor | SparseMatrix,
        operators: Operators,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """h is in the graph's order and the working dtype. `weight` replaces the gated weight."""
        weight = self.gated_weight() if weight is None else weight
        backend, hops = for_products(operators.backend), operators.hops + 1
        working = h.dtype if isinstance(h, Tensor) else weight.dtype
        factors = self.used_factors(operators.factors_in(working), hops)
        if self.is_shared and self.gates is not None:
            matrices = operators.adjacency_matrix, factors, operators.segments
            applied = Applied(*matrices, [self.widths[0], self.out_channels], hops, backend)
            return gated_layer(h, weight, self.gates, bias, applied)
        out = self._by_slices(h, operators, weight, factors, backend)
        return out if bias is None else plus(out, bias.to(out.dtype))

    def _by_slices(
        self,
        h: Tensor | SparseMatrix,
        operators: Operators,
        weight: Tensor,
        factors: list[Tensor],
        backend: str,
    ) -> Tensor:
        hops = operators.hops + 1
        if isinstance(h, Tensor) and choose_schedule(self, operators, h) is Schedule.SUMS_FIRST:
            own, local, *inner = weight.split(self.slices, 1)
            terms = [linear(h, own, backend)] if own.shape[1] else []
            if local.shape[1]:
                terms.append(operators.adjacency_matrix.times(linear(h, local, backend), backend))
            for f, each in zip(factors, inner, strict=True):
                terms.append(_summed_covariances(f, h, each, hops, backend))
            return reduce(plus, terms)
        z = product(h, weight, backend)
        adjacency, transposed = (listed(csr) for csr in operators.adjacency_matrix)
        out = mix(z, adjacency, transposed, factors, operators.segments, self.slices, hops, backend)
        return out if self.gates is None else sum_slices(out, len(self.gates), backend)

    def precompute(
        self, h: Tensor, operators: Operators, dtype: torch.dtype, is_halved: bool
    ) -> Precomputed:
        """The part of `forward` that a constant h on one graph needs only once."""
        backend, hops = operators.backend, operators.hops + 1
        lefts = [h.to(dtype), operators.adjacency_matrix.times(h, backend).to(dtype)]
        if (h.is_cuda or is_halved) and self.gates is None and all(self.widths[:2]):
            lefts = [torch.cat(lefts, 1)]  # a copy of H, for three launches fewer in each step
        reduced = [gram(h, f, 1, backend)[0] for f in self.used_factors(operators.factors, hops)]
        if is_halved:
            return Precomputed([*lefts, operators.halved_factors()], [reduced[0] / HALF_GAIN], hops)
        return Precomputed(
            lefts + self.used_factors(operators.factors_in(dtype), hops), reduced, hops
        )

    def blocks_for(self, kept: Precomputed, weight: Tensor) -> tuple[list[Tensor], list[int]]:
        """What multiplies each of `kept.lefts`, and the width of each product."""
        widths = self.slices
        is_joined = len(kept.lefts) == len(kept.reduced) + 1
        if is_joined:
            widths = [widths[0] + widths[1], *widths[2:]]
        slices = weight.split(widths, 1)
        blocks = [_by_part(slices[0], 2)] if is_joined else [each[None] for each in slices[:2]]
        for reduced, each in zip(kept.reduced, slices[len(blocks) :], strict=True):
            with torch.autocast(weight.device.type, enabled=False):
                blocks.append((_by_part(each, kept.hops).mT @ _by_part(reduced, kept.hops)).mT)
        return blocks, widths

    def on_precomputed(self, kept: Precomputed, weight: Tensor, backend: str) -> Tensor:
        """H W, (A H) W and F ((Fᵀ H) W): no sparse product, and one dense one each way."""
        (blocks, widths), products = self.blocks_for(kept, weight), for_products(backend)
        used = [i for i, width in enumerate(widths) if width]
        lefts, blocks = ([each[i] for i in used] for each in (kept.lefts, blocks))
        if self.gates is None:
            return expand_slices(lefts, blocks, [widths[i] for i in used], products)
        pairs = zip(lefts, blocks, strict=True)
        return reduce(plus, (linear(left, block.flatten(0, 1), products) for left, block in pairs))

    def used_factors(self, factors: list[Tensor], hops: int) -> list[Tensor]:
        if self.widths[3] and len(factors) == 1:
            # No edge features means zero operators. Their weights still get a gradient.
            factors = [*factors, factors[0].new_zeros(factors[0].shape[0], hops)]
        return [f for f, width in zip(factors, self.widths[2:], strict=False) if width]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars or is_lazy(self.weight))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        stored = state.get(prefix + "weight")
        if stored is not None and not is_lazy(stored):
            self.materialize(stored.shape[0])
        elif stored is not None and is_lazy(self.weight):
            return  # neither has seen an input, so neither has been trained
        super()._load_from_state_dict(state, prefix, *rest)


def _by_part(matrix: Tensor, parts: int) -> Tensor:
    """[parts, rows, columns], split as by torch.tensor_split. Narrower parts end in zeros."""
    if matrix.shape[1] % parts:
        return pad_sequence([each.T for each in matrix.tensor_split(parts, 1)], True).mT
    return matrix.unflatten(1, (parts, -1)).transpose(0, 1)


def _summed_covariances(f: Tensor, h: Tensor, weight: Tensor, hops: int, backend: str) -> Tensor:
    """Σₚ Fₚ ((Fₚᵀ H) Wₚ), as two wide products."""
    reduced = gram(f, h, 1, backend).view(hops, -1, h.shape[1])
    with torch.autocast(h.device.type, enabled=False):
        blocks = reduced @ _by_part(weight.to(reduced.dtype), hops)
    return linear(f.to(h.dtype), blocks.flatten(0, 1), backend)
