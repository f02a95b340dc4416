"""Small, awkward operands, which are the same for a kernel and for its twin."""

from itertools import accumulate

import torch
from torch import Tensor

from ..layout import Csr, Mixing, Segments

ROWS = 1101  # no tile divides it, and it is enough for several threads and for two spans of a GPU
DROPOUT = 0.3


class Inputs:
    """Values are rounded to `dtype`. With `is_exact` they are then held in float64, on the CPU.

    The graph is a batch of small graphs and a large one, with a hub and with empty rows.
    """

    def __init__(
        self,
        device: torch.device,
        dtype: torch.dtype,
        is_exact: bool,
        is_for_triton: bool,
        rows: int,
    ) -> None:
        self.device = torch.device("cpu") if is_exact else device
        self.dtype, self.is_exact, self.rows = dtype, is_exact, rows
        self.is_for_triton = is_for_triton
        self.generator = torch.Generator().manual_seed(0)
        self.seed = torch.tensor(0x1234_5678_9ABC, device=self.device)
        sizes = torch.tensor([11, 37, rows - 48])
        self.host_ptr = torch.tensor([0, *accumulate(sizes.tolist())])
        self.ptr, graph_of = self.host_ptr.to(self.device), torch.repeat_interleave(sizes)
        self.together = graph_of[:, None] == graph_of
        is_edge = self._uniform(rows, rows) < 5 / sizes[graph_of]
        is_edge[-2], is_edge[::7] = True, False
        weights = (self._uniform(rows, rows) + 0.5) * (is_edge & self.together)
        self.adjacency = weights / weights.sum(1, keepdim=True).clamp(min=1)  # dense, on the CPU

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float32)

    def placed(self, values: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        values = values.to(dtype or self.dtype)
        return values.double() if self.is_exact else values.to(self.device)

    def random(self, *shape: int, dtype: torch.dtype | None = None, scale: float = 1) -> Tensor:
        return self.placed((2 * self._uniform(*shape) - 1) * scale, dtype)

    def floats(self, *shape: int, scale: float = 1) -> Tensor:
        """In float32 whatever the dtype, as small operands are."""
        return self.random(*shape, dtype=torch.float32, scale=scale)

    def matrix(self, width: int) -> Tensor:
        return self.random(self.rows, width)

    def sliced(self, width: int) -> Tensor:
        """A matrix whose rows are neither aligned nor adjacent."""
        return self.matrix(width + 4)[:, 1:-3]

    def mostly_zero(self, width: int) -> Tensor:
        return self.placed((self._uniform(self.rows, width) - 0.75).relu() * 4)

    def blank(self, width: int, dtype: torch.dtype | None = None) -> Tensor:
        """An output, in which an element that is not written shows."""
        return self.placed(torch.full((self.rows, width), torch.nan, dtype=torch.float32), dtype)

    def affine(self, width: int) -> Tensor:
        """ReLU passes every other column, by so much that no rounding decides it."""
        values = 2 * self._uniform(3, width) - 1
        values[1], values[2] = values[1] / 4 + 0.75, 8.0 - 16 * (torch.arange(width) % 2)
        return self.placed(values, torch.float32)

    def csr(self, matrix: Tensor | None = None) -> Csr:
        """Of a dense matrix on the CPU, by default the adjacency."""
        matrix = self.adjacency if matrix is None else matrix
        rows, columns = matrix.nonzero().T
        offsets = torch.searchsorted(rows.contiguous(), torch.arange(len(matrix) + 1))
        values = matrix[rows, columns].to(torch.float64 if self.is_exact else torch.float32)
        csr = Csr(offsets, columns.int().contiguous(), values)
        return csr if self.is_exact else csr.to(self.device)

    def segments(self) -> Segments:
        return Segments(self.host_ptr).to(self.device)

    def mixing(self, parts: int, identity: int, adjacent: int, is_batch: bool) -> Mixing:
        factors = self.random(self.rows, parts * 7, scale=0.2)
        segments = self.segments() if is_batch else None
        return Mixing(self.csr(), factors, parts, identity, adjacent, segments)


def dense(csr: Csr, width: int) -> Tensor:
    matrix = csr.values.new_zeros(len(csr.offsets) - 1, width)
    return matrix.index_put_((csr.entry_rows(), csr.columns.long()), csr.values, accumulate=True)
