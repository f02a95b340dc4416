"""PyG's `HeteroData` as one graph, with a block of columns for each kind of node and edge."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg
from scipy.sparse import block_diag, coo_array, hstack, issparse

from ...errors import InputError
from ..dataset import Dataset
from .arrays import MASKS, as_array, from_arrays, with_masks
from .pyg_stores import arrays_of


def from_hetero(data: Any, task: str | None) -> Dataset:
    """Kinds are taken in alphabetical order, so that the order of their making does not matter."""
    kinds, relations = sorted(data.node_types), sorted(data.edge_types)
    sizes = [data[kind].num_nodes or 0 for kind in kinds]
    starts = dict(zip(kinds, np.cumsum([0, *sizes]), strict=False))
    if unknown := {end for relation in relations for end in relation[::2]} - set(kinds):
        raise InputError(
            f"data has edges of {unknown.pop()!r} nodes, but no x or num_nodes for them"
        )
    of_nodes, of_edges = ([arrays_of(data[each]) for each in names] for names in (kinds, relations))
    edges = [_edges(data, *each, starts) for each in zip(relations, of_edges, strict=True)]
    counts = [each.shape[1] for each in edges]
    arrays = {
        "edge_index": np.concatenate([np.empty((2, 0), np.int64), *edges], 1),
        "x": _blocks([each.get("x") for each in of_nodes], sizes),
    }
    if relations:
        arrays["edge_attr"] = _blocks([each.get("edge_attr") for each in of_edges], counts)
    if any("edge_weight" in each for each in of_edges):
        weights = (e.get("edge_weight", np.ones(n)) for e, n in zip(of_edges, counts, strict=True))
        arrays["edge_weight"] = np.concatenate([as_array(each).ravel() for each in weights])
    if labelled := [kind for kind in kinds if "y" in data[kind]]:
        if len(labelled) > 1:
            raise InputError(f"data has labels on {labelled}: keep y on one kind of node")
        store, start = of_nodes[kinds.index(labelled[0])], starts[labelled[0]]
        store = with_masks("data", store, len(store["y"]))
        for name in "y", *MASKS:
            if name in store:
                values = as_array(store[name])
                is_value = values.dtype.kind == "f" and name == "y"
                values, gap = (
                    (values, np.nan) if is_value else (values.astype(np.int64), -int(name == "y"))
                )
                around = [(start, sum(sizes) - start - len(values))] + [(0, 0)] * (values.ndim - 1)
                arrays[name] = np.pad(values, around, constant_values=gap)
    names = np.repeat(np.array(kinds, object), sizes)
    ids = [f"{kind}:{i}" for kind, size in zip(kinds, sizes, strict=True) for i in range(size)]
    dataset = from_arrays("data", arrays, True, task)
    graph = dataset.graph.with_nodes(ids=np.array(ids, object), kinds=names)
    columns = {"/".join(relation): i for i, relation in enumerate(relations)}
    return replace(dataset, graph=graph.with_edges(relations=columns))


def _edges(
    data: Any, relation: tuple[str, str, str], arrays: dict[str, Any], starts: dict[str, int]
) -> np.ndarray:
    edges, ends = arrays["edge_index"], relation[::2]
    for ids, kind in zip(edges, ends, strict=True):
        if len(wrong := ids[(ids < 0) | (ids >= data[kind].num_nodes)]):
            raise InputError(f"the edges {relation} have the id {wrong[0]}, which no {kind} has")
    return edges + np.array([[starts[kind]] for kind in ends])


def _blocks(matrices: list[Any], sizes: list[int]) -> Any:
    """A 0/1 column for each kind, and then each kind's own columns. Sparse if any of those is."""
    own = [
        np.empty((size, 0)) if each is None else each if each.ndim == 2 else each[:, None]
        for each, size in zip(matrices, sizes, strict=True)
    ]
    flags = np.repeat(np.eye(len(sizes)), sizes, 0)
    if any(map(issparse, own)):
        return hstack([coo_array(flags), block_diag(list(map(coo_array, own)))])
    return np.hstack([flags, linalg.block_diag(*own)])
