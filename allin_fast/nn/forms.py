"""The three forms of a layer. Each has its equation, its weights, and its plain definition.

O stands for any operator: I, A, or a covariance K. `plan` chooses among the ways to compute a form,
all of which give the result of its `forward`.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import UninitializedParameter, is_lazy

from ..core import checks
from ..operators.operators import Operators
from ..ops import listed
from ..ops.backends import for_products
from ..ops.gated import Applied, composed_gated_layer
from ..ops.mix import mix
from ..ops.products import expand, gram, linear
from ..ops.sparse import SparseMatrix, product

# For the shared form, chosen on validation data as docs/layer.md describes.
SHARED_HOPS, SHARED_SCALE = 4, "whitened"
_IDENTITY_GATE, _ADJACENCY_GATE, _FIRST_GATE = 0.5, 0.6, 0.0  # I, A and K₀
_LATER_GATES = 0.7  # the sum of those of the later K
_SHARED_GAIN = 0.4  # of its first weights, over Glorot's, unless the input is narrow
_NARROW = 16  # input channels

Counts = list[int]  # how many there are of I, of A, of the nodes' K, and of the edges' K


def shared_rank(in_channels: int) -> int:
    """Hidden states gain nothing from over 8 components, but bags of words do. A narrow input
    is kept whole, which needs no turning."""
    return 8 if _NARROW < in_channels <= 128 else 16


def counts_of(operators: str, covariances: int, edge_operators: bool) -> Counts:
    """`operators` has some of the letters "IAK"."""
    identity, adjacent, similar = (int(letter in operators) for letter in "IAK")
    return [identity, adjacent, covariances * similar, covariances * edge_operators]


class Form(nn.Module):
    """`weight` is [in, columns]. With in_channels = -1 it is made by `materialize`, or by loading
    a state. `widths` counts the columns of `unshared` for each of the four kinds in `Counts`."""

    name: ClassVar[str]  # as `combine`
    gates: nn.Parameter | None

    def __init__(self, in_channels: int, out_channels: int, counts: Counts) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.weight: nn.Parameter = UninitializedParameter()  # type: ignore[assignment]
        self.widths, self.columns, self.gates = self._layout(counts)
        self._reset_gates()
        if in_channels != -1:
            self.materialize(in_channels)

    def _layout(self, counts: Counts) -> tuple[list[int], int, nn.Parameter | None]:
        raise NotImplementedError

    def materialize(self, in_channels: int) -> None:
        if isinstance(self.weight, UninitializedParameter):
            with checks.reusable():
                self.weight.materialize((in_channels, self.columns))
                self.reset_parameters()

    def reset_parameters(self) -> None:
        if not is_lazy(self.weight):
            bound = self._first_bound()
            nn.init.uniform_(self.weight, -bound, bound)
        self._reset_gates()

    def _first_bound(self) -> float:
        return (6 / (self.weight.shape[0] + self.out_channels)) ** 0.5  # Glorot

    def _reset_gates(self) -> None:
        if self.gates is not None:
            nn.init.ones_(self.gates)

    def gated_weight(self) -> Tensor:
        """What `forward` takes as `weight`."""
        return self.weight

    def unshared(self, weight: Tensor) -> Tensor:
        """The gated weight with a slice for every operator."""
        return weight

    @property
    def slices(self) -> list[int]:
        """The columns for I, for A, and for all the covariances of each of `used_factors`."""
        return self.widths[:2] + [width for width in self.widths[2:] if width]

    @property
    def is_linear(self) -> bool:
        """Whether it has only the operator I, and so needs nothing of other rows."""
        return not any(self.widths[1:])

    def used_factors(self, factors: list[Tensor], parts: int) -> list[Tensor]:
        if self.widths[3] and len(factors) == 1:
            # No edge features means zero operators. Their weights still get a gradient.
            factors = [*factors, factors[0].new_zeros(factors[0].shape[0], parts)]
        return [f for f, width in zip(factors, self.widths[2:], strict=False) if width]

    def forward(
        self, h: Tensor | SparseMatrix, operators: Operators, weight: Tensor | None
    ) -> Tensor:
        """Each O (H Wₒ), side by side. h is in the graph's order and the working dtype.

        Without a weight, h is H W already.
        """
        backend, factors = for_products(operators.backend), self._factors(h, operators)
        adjacency, transposed = (listed(csr) for csr in operators.adjacency_matrix)
        matrices = adjacency, transposed, factors, operators.segments
        z = h if weight is None else product(h, weight, backend)
        return mix(z, *matrices, self.slices, operators.parts, backend)

    def assembled(
        self, local: list[Tensor], factors: list[Tensor], blocks: list[Tensor], backend: str
    ) -> Tensor:
        """The output, from the terms of I and A, and each F with its Fₚᵀ H Wₚ for every hop."""
        pairs = zip(factors, blocks, strict=True)
        terms = [*local, *(linear(f, each.flatten(0, 1), backend) for f, each in pairs)]
        return sum(terms[1:], terms[0])

    def from_sums(
        self,
        h: Tensor | SparseMatrix,
        propagated: Callable[[Tensor], Tensor],
        factors: list[Tensor],
        sums: list[Tensor],
        weight: Tensor,
        parts: int,
        backend: str,
    ) -> Tensor:
        """The output for some rows, with Hᵀ F taken from elsewhere for each of `used_factors`.

        `propagated(W)` gives those rows of A H W.
        """
        identity, adjacent, *inner = self.unshared(weight).split(self.slices, 1)
        local = [product(h, identity, backend)] if identity.shape[1] else []
        local += [propagated(adjacent)] if adjacent.shape[1] else []
        blocks = [gram(each, w, parts, backend) for each, w in zip(sums, inner, strict=True)]
        return self.assembled(local, factors, blocks, backend)

    def _factors(self, h: Tensor | SparseMatrix, operators: Operators) -> list[Tensor]:
        working = h.dtype if isinstance(h, Tensor) else h.rows.values.dtype
        return self.used_factors(operators.factors_in(working), operators.parts)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars or is_lazy(self.weight))

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        stored = state.get(prefix + "weight")
        if stored is not None and not is_lazy(stored):
            self.materialize(stored.shape[0])
        elif stored is not None and is_lazy(self.weight):
            return  # neither has seen an input, so neither has been trained
        super()._load_from_state_dict(state, prefix, *rest)


class Concatenated(Form):
    """Y = [H W_I | A H W_A | K₀ H W₀ | …], as in the paper.

    The output is divided among the operators as evenly as can be. So a larger count of I or of A
    gives it a wider slice.
    """

    name = "concat"

    def _layout(self, counts: Counts) -> tuple[list[int], int, None]:
        slices = iter(torch.empty(self.out_channels, device="meta").tensor_split(sum(counts)))
        widths = [sum(len(next(slices)) for _ in range(count)) for count in counts]
        return widths, self.out_channels, None

    def assembled(
        self, local: list[Tensor], factors: list[Tensor], blocks: list[Tensor], backend: str
    ) -> Tensor:
        slices = zip(factors, blocks, self.slices[2:], strict=True)
        return torch.cat([*local, *(expand(*each, backend) for each in slices)], 1)


class Summed(Form):
    """Y = Σₒ gₒ O H Wₒ, with a learned gate gₒ and a whole weight Wₒ for each operator."""

    name = "sum"
    gates: nn.Parameter

    def _layout(self, counts: Counts) -> tuple[list[int], int, nn.Parameter]:
        widths = [count * self.out_channels for count in counts]
        return widths, sum(widths), nn.Parameter(torch.empty(sum(counts)))

    def gated_weight(self) -> Tensor:
        return (self.weight.unflatten(1, (-1, self.out_channels)) * self.gates[:, None]).flatten(1)

    def forward(
        self, h: Tensor | SparseMatrix, operators: Operators, weight: Tensor | None
    ) -> Tensor:
        return super().forward(h, operators, weight).unflatten(1, (len(self.gates), -1)).sum(1)


class Shared(Form):
    """Y = g H W₀ + Σₒ gₒ O H W, in which A and the covariances share W. `weight` is [W₀ | W]."""

    name = "shared"
    gates: nn.Parameter

    def _layout(self, counts: Counts) -> tuple[list[int], int, nn.Parameter]:
        if not any(counts[1:]):
            raise ValueError("combine='shared' needs the operator A or K")
        widths = [count * self.out_channels for count in counts]
        return widths, widths[0] + self.out_channels, nn.Parameter(torch.empty(sum(counts)))

    def _first_bound(self) -> float:
        return super()._first_bound() * (_SHARED_GAIN if self.weight.shape[0] > _NARROW else 1)

    @torch.no_grad()
    def _reset_gates(self) -> None:
        counts = [width // self.out_channels for width in self.widths]
        identity, adjacent, *covariances = self.gates.split(counts)
        identity.fill_(_IDENTITY_GATE)
        adjacent.fill_(_ADJACENCY_GATE)
        for hops in covariances:
            hops.fill_(_LATER_GATES / max(1, len(hops) - 1))[: int(len(hops) > 1)] = _FIRST_GATE

    def unshared(self, weight: Tensor) -> Tensor:
        identity, shared = weight.split([self.widths[0], self.out_channels], 1)
        whole = torch.cat(
            [identity, shared.repeat(1, sum(self.widths[1:]) // self.out_channels)], 1
        )
        return whole * self.gates.repeat_interleave(self.out_channels)

    def gates_for(self, operators: Operators) -> Tensor:
        """Prepared operators may have fewer hops than this form has gates for."""
        identity, adjacent, *hops = (width // self.out_channels for width in self.widths)
        if operators.parts >= max(hops):
            return self.gates
        first, *later = self.gates.split([identity + adjacent, *hops])
        return torch.cat([first, *(each[: operators.parts] for each in later)])

    def forward(
        self, h: Tensor | SparseMatrix, operators: Operators, weight: Tensor | None
    ) -> Tensor:
        gates = self.gates_for(operators)
        return composed_gated_layer(h, weight, gates, None, self.applied(h, operators))

    def applied(self, h: Tensor | SparseMatrix, operators: Operators) -> Applied:
        matrices = operators.adjacency_matrix, self._factors(h, operators), operators.segments
        widths = [self.widths[0], self.out_channels]
        return Applied(*matrices, widths, operators.parts, for_products(operators.backend))


FORMS: dict[str, type[Form]] = {form.name: form for form in (Summed, Concatenated, Shared)}


def form_named(combine: str) -> type[Form]:
    return FORMS[checks.one_of("combine", combine, tuple(FORMS))]
