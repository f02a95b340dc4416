"""How sparse matrices and batches are stored, and how their work is divided on a GPU."""

from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

# A sparse row is summed in chunks of about this many entries, which bounds both the rounding
# error and the time that one GPU program spends on a hub.
ROW_CHUNK = 128
# Up to this many nodes, (Q Kᵀ) V on chip is cheaper than Q (Kᵀ V): 2 r f / (r + f) at r = f = 128.
SMALL_GRAPH = 128
# One GPU program reduces a span of this many rows of a larger graph.
SPAN_ROWS = 1024
# Tasks are sorted by length only within a window, so that nearby nodes are still read together.
_WINDOW = 8192
# torch.compile specialises on sizes 0 and 1, so tables that can be so short get blank first rows.
PADDING = 2
# Scaled factors are at most 1. In float16 they are multiplied by this, to avoid its subnormals.
HALF_GAIN = 2.0**14
WHITENING_RIDGE = 0.3  # λ, as a share of the mean eigenvalue
# Evening adds this share of the typical length to each row's, so that tiny rows stay short.
EVENING_FLOOR = 0.1
# Whitening takes variance below this share of the uncentred squares for rounding noise.
NOISE_FLOOR = 1e-6
# This ridge keeps noise out of the spare columns of C, when a graph has fewer components than that.
TURNING_RIDGE = 1e-2
WHITENED_ON_CHIP = 32  # the greatest rank whose Cholesky factor a GPU keeps in registers
LEAST_SHIFT = 1e-36  # lets a matrix of zeros factorise

_Tables = TypeVar("_Tables", "Csr", "Segments")


class Csr(NamedTuple):
    """A sparse matrix. `tasks` and `merges` divide a GPU's work, and `scheduled` fills them."""

    offsets: Tensor  # [rows + 1] int64
    columns: Tensor  # [entries] int32
    values: Tensor  # [entries]
    tasks: Tensor | None = None  # [T, 3]: entries start:stop go to row d, or to scratch row ~d
    merges: Tensor | None = None  # [PADDING + M, 3]: scratch rows start:stop sum to row d

    def entry_rows(self) -> Tensor:
        return torch.repeat_interleave(self.offsets.diff(), output_size=self.columns.shape[0])

    def scheduled(self) -> "Csr":
        if self.tasks is not None:
            return self
        lengths = self.offsets.diff()
        chunk = lengths.sqrt().long().clamp(min=ROW_CHUNK)
        counts = ((lengths + chunk - 1) // chunk).clamp(min=1)
        row, start, stop = _split(self.offsets[:-1], self.offsets[1:], chunk, counts)
        is_piece = counts[row] > 1
        target = torch.where(is_piece, -is_piece.cumsum(0), row)
        # The tasks of one program advance in step, so they should be of one length.
        window = torch.arange(len(row), device=row.device) // _WINDOW
        order = ((window << 32) - (stop - start)).argsort(stable=True)
        long_rows = (counts > 1).nonzero().squeeze(1)
        ends = counts[long_rows].cumsum(0)
        return self._replace(
            tasks=torch.stack([start, stop, target], 1)[order],
            merges=_padded(torch.stack([ends - counts[long_rows], ends, long_rows], 1)),
        )

    def to(self, device: torch.device) -> "Csr":
        moved = Csr._make(None if field is None else field.to(device) for field in self)
        return _resizable(moved.scheduled()) if moved.offsets.is_cuda else moved


class Segments(NamedTuple):
    """The range of rows of each graph in a batch. `scheduled` fills the tables that a GPU needs."""

    ptr: Tensor  # [graphs + 1] int64
    bounds: Tensor | None = None  # [n, 2]: the range of each row's graph; empty if that is large
    spans: Tensor | None = None  # [PADDING + S, 3]: rows start:stop belong to large graph g
    first_span: Tensor | None = None  # [PADDING + large graphs + 1]

    def scheduled(self) -> "Segments":
        if self.bounds is not None:
            return self
        sizes = self.ptr.diff()
        ranges = torch.stack([self.ptr[:-1], self.ptr[1:]], 1)
        is_large = sizes > SMALL_GRAPH
        counts = (sizes[is_large] + SPAN_ROWS - 1) // SPAN_ROWS
        starts, stops = ranges[is_large].T
        graph, start, stop = _split(starts, stops, torch.full_like(counts, SPAN_ROWS), counts)
        return self._replace(
            bounds=(ranges * ~is_large[:, None]).int().repeat_interleave(sizes, dim=0),
            spans=_padded(torch.stack([start, stop, graph], 1)),
            first_span=_padded(torch.cat([counts.new_zeros(1), counts.cumsum(0)])),
        )

    def to(self, device: torch.device) -> "Segments":
        moved = Segments._make(None if field is None else field.to(device) for field in self)
        return _resizable(moved.scheduled()) if moved.ptr.is_cuda else moved


class Epilogue(NamedTuple):
    """The inputs from which `plain.epilogue` can compute a layer's output again."""

    y: Tensor
    affine: Tensor
    seed: Tensor


class Mixing(NamedTuple):
    """A layer's operators. Its columns are for I, for A, and then for each K. Any may be absent."""

    adjacency: Csr  # in a backward pass, the transpose
    factors: Tensor  # [rows, parts * rank]
    parts: int
    identity: int  # the number of columns for I
    adjacent: int  # the number of columns for A
    segments: Segments | None = None  # the graphs of a batch; None for one graph


def _split(starts: Tensor, stops: Tensor, chunk: Tensor, counts: Tensor) -> tuple[Tensor, ...]:
    """Cut range i into counts[i] pieces of chunk[i]. Returns each piece's i, start and stop."""
    owner = torch.repeat_interleave(counts)
    place = torch.arange(len(owner), device=owner.device) - (counts.cumsum(0) - counts)[owner]
    start = starts[owner] + place * chunk[owner]
    return owner, start, torch.minimum(start + chunk[owner], stops[owner])


def _resizable(tables: _Tables) -> _Tables:
    """Stops torch.compile from tying a table's length to another size that it happens to equal."""
    for table in tables:
        torch._dynamo.maybe_mark_dynamic(table, 0)
    return tables


def _padded(table: Tensor) -> Tensor:
    return torch.cat([table.new_zeros(PADDING, *table.shape[1:]), table])


def ceil_div(total: int, size: int) -> int:
    return (total + size - 1) // size


def row_major(matrix: Tensor) -> Tensor:
    """The matrix itself if the elements of each row are adjacent, else a copy."""
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


def widest_float(device: torch.device) -> torch.dtype:
    """The dtype in which sums over nodes are combined. Apple's GPUs have no float64."""
    return torch.float32 if device.type == "mps" else torch.float64
