"""A graph from NumPy or SciPy: an adjacency matrix or a list of edges, and perhaps features."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array, issparse

from ...errors import InputError
from .arrays import as_array


def edge_arrays(edges: Any, num_nodes: int | None) -> dict[str, np.ndarray]:
    """From an n × n matrix, whose rows are sources; or from pairs of rows, [2, E] or [E, 2]."""
    edges = edges if issparse(edges) else as_array(edges)
    if edges.ndim == 2 and edges.shape[0] == edges.shape[1] and num_nodes in (None, edges.shape[0]):
        return entries_of(edges)
    if num_nodes is None:
        raise InputError(
            f"data has the shape {list(edges.shape)}, so it is no adjacency matrix. Pass features "
            "together with their edges, as (x, edges)."
        )
    if issparse(edges) or edges.ndim != 2 or 2 not in edges.shape:
        raise InputError(
            f"the edges have the shape {list(edges.shape)}. For {num_nodes} nodes, they must be "
            f"[{num_nodes}, {num_nodes}], [2, edges] or [edges, 2]."
        )
    return {"edge_index": edges if len(edges) == 2 else edges.T}


def entries_of(matrix: Any) -> dict[str, np.ndarray]:
    matrix = coo_array(matrix, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    weights = {"edge_weight": matrix.data} if (matrix.data != 1).any() else {}
    return {"edge_index": np.stack([matrix.row, matrix.col]), **weights}
