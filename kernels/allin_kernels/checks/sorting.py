"""The checks of the CPU's kernels that sort and compress entries, beside dense matrices."""

from typing import Any

import torch

from .. import plain
from .inputs import Inputs, dense
from .shared import Results


def adjacency(run: Any, given: Inputs) -> Results:
    weights = given.adjacency.fill_diagonal_(0)
    if run is plain:
        looped = weights.double() + torch.eye(given.rows)
        gains = looped.sum(1).rsqrt()
        yield from (normalised := gains[:, None] * looped * gains, normalised.T)
        return
    from ..cpu import compress

    edges = weights.T.nonzero().T.int().contiguous()
    found = compress.adjacency(edges, weights.T[weights.T != 0], given.rows, 1, True)
    yield from (dense(each, given.rows) for each in found or ())


def transposed(run: Any, given: Inputs) -> Results:
    if run is plain:
        yield given.adjacency.T
        return
    from ..cpu import compress

    yield dense(compress.transposed(given.csr(), given.rows), given.rows)


def if_sparse(run: Any, given: Inputs) -> Results:
    x = given.adjacency[48:].contiguous()
    if run is plain:
        yield from (x, x.T)
        return
    from ..cpu import compress

    yield from map(dense, compress.if_sparse(x) or (), x.T.shape)


def if_regular(run: Any, given: Inputs) -> Results:
    edges = given.together.triu().tril(1).nonzero().T.contiguous()  # each graph is a path
    if run is plain:
        yield from (edges, given.ptr, torch.repeat_interleave(given.ptr.diff()))
        return
    from ..cpu import compress

    yield from map(torch.from_numpy, compress.if_regular(edges, given.rows, None, True) or ())
