"""The arrays of one of PyG's stores, under our names."""

from typing import Any

from ...errors import as_input_error
from ...graph.edges import matrix_entries
from .arrays import KNOWN, as_array, as_features


def arrays_of(store: Any) -> dict[str, Any]:
    """After `ToSparseTensor`, the edges are a matrix whose rows are their targets."""
    names = [name for name in KNOWN if name in store and name not in ("batch", "ptr")]
    arrays = {name: (as_features if name == "x" else as_array)(store[name]) for name in names}
    for name in ("adj_t", "adj") if "edge_index" not in arrays else ():
        if name in store:
            with as_input_error():
                edges, values = matrix_entries(store[name])
            arrays["edge_index"] = as_array(edges if name == "adj_t" else edges.flip(0))
            if values is not None and values.dim() > 1:
                arrays["edge_attr"] = as_array(values)
            elif values is not None and (values != 1).any():
                arrays["edge_weight"] = as_array(values)
            break
    return arrays
