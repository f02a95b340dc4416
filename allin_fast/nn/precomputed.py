"""A concatenated first layer with constant input and operators: A H and Hᵀ F are taken once."""

from typing import NamedTuple

import torch
from torch import Tensor

from allin_kernels.layout import HALF_GAIN

from ..core.tensors import by_part
from ..operators.operators import Operators
from ..ops.backends import for_products
from ..ops.products import gram
from ..ops.slices import expand_slices
from .forms import Form


class Precomputed(NamedTuple):
    lefts: list[Tensor]  # H and A H, which may be joined; and the factors F of nodes and of edges
    reduced: list[Tensor]  # Hᵀ F for each F
    parts: int

    @staticmethod
    def of(
        form: Form, h: Tensor, operators: Operators, dtype: torch.dtype, is_halved: bool
    ) -> "Precomputed":
        backend, parts = operators.backend, operators.parts
        lefts = [h.to(dtype), operators.adjacency_matrix.times(h, backend).to(dtype)]
        if (h.is_cuda or is_halved) and all(form.widths[:2]):
            lefts = [torch.cat(lefts, 1)]  # a copy of H, for three launches fewer in each step
        reduced = [gram(h, f, 1, backend)[0] for f in form.used_factors(operators.factors, parts)]
        if is_halved:
            lefts, reduced = [*lefts, operators.halved_factors()], [reduced[0] / HALF_GAIN]
        else:
            lefts += form.used_factors(operators.factors_in(dtype), parts)
        return Precomputed(lefts, reduced, parts)

    def blocks(self, form: Form, weight: Tensor) -> tuple[list[Tensor], list[int]]:
        """What multiplies each of `lefts`, and the width of each product."""
        widths = form.slices
        is_joined = len(self.lefts) == len(self.reduced) + 1
        if is_joined:
            widths = [widths[0] + widths[1], *widths[2:]]
        slices = weight.split(widths, 1)
        blocks = [by_part(slices[0], 2)] if is_joined else [each[None] for each in slices[:2]]
        for reduced, each in zip(self.reduced, slices[len(blocks) :], strict=True):
            with torch.autocast(weight.device.type, enabled=False):
                blocks.append((by_part(each, self.parts).mT @ by_part(reduced, self.parts)).mT)
        return blocks, widths

    def mixed(self, form: Form, weight: Tensor, backend: str) -> Tensor:
        """H W, (A H) W and F ((Fᵀ H) W): no sparse product, and one dense one each way."""
        (blocks, widths), products = self.blocks(form, weight), for_products(backend)
        used = [i for i, width in enumerate(widths) if width]
        lefts, blocks = ([each[i] for i in used] for each in (self.lefts, blocks))
        return expand_slices(lefts, blocks, [widths[i] for i in used], products)
