"""Every kind of `data` that the estimators take, as a `Dataset`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..data.database.reading import read_questions
from ..data.dataset import Dataset
from ..data.leaks import without_copies
from ..data.readers.arrays import KNOWN, SPLITS, as_array, as_features, from_arrays, usable_labels
from ..data.readers.matrices import edge_arrays, entries_of
from ..data.readers.npz import read_npz
from ..data.readers.pyg_data import from_pyg, task_of_graphs
from ..data.source import Source
from ..data.tables.files import as_pandas, is_frame
from ..data.tables.given import GivenLabels
from ..data.tables.graph_files import networkx_frames
from ..data.tables.options import Tables
from ..data.tables.reading import read_tables
from ..data.tables.schema import Schema
from ..data.tables.table import key
from ..errors import InputError


@dataclass(frozen=True)
class PublicDataset:
    """A dataset of OGB or PyG, with its own splits and metric, as `--dataset` reads it.

    Args:
        name: Such as "cora", "ogbn-arxiv" or "ogbg-molhiv", in any letter case.
        root: Where datasets are kept. A missing one is downloaded when it is first used.

    Examples:
        >>> PublicDataset("cora", root="dataset").name
        'cora'
    """

    name: str
    root: str | PathLike[str] = "dataset"


def read_data(
    data: Any, y: Any, task: str | None, schema: Schema | None = None, with_features: bool = True
) -> Dataset:
    """`task` is as for `from_arrays`, and `schema` is a fitted model's."""
    has_two_sets = task == "link" or (schema is not None and bool(schema.options.bipartite))
    data = _as_tables(data, has_two_sets, schema) or data
    if y is not None and task == "link":
        raise InputError("task='link' learns from the edges themselves, so it takes no y")
    if isinstance(y, str) or (isinstance(y, list) and y and _are_columns(y, data)):
        if not isinstance(data, Tables):
            raise InputError(f"y={y!r} names a column, which needs frames or a networkx graph")
        names = (y,) if isinstance(y, str) else tuple(y)
        if data.label not in ((), names):
            raise InputError(f"y is {names}, but the tables' label is {data.label}")
        data, y = replace(data, label=names), None
    if isinstance(data, Tables):
        return _read_tables(data, y, task, schema, with_features)
    if y is None:
        return _read_arrays(data, task, with_features)
    given = GivenLabels(y)
    if not given.is_keyed and isinstance(data, PublicDataset | str | PathLike):
        raise InputError("a file or a public dataset has its own labels. For others, pass a dict.")
    if not given.is_keyed and isinstance(data, HeteroData):
        raise InputError("with HeteroData, set data[kind].y instead of passing y")
    bare = _read_arrays(data, "given", with_features, 0 if given.is_keyed else len(y))
    graph, unit = bare.graph, "node" if bare.graph.ptr is None else "graph"
    x = graph.nodes.x if unit == "node" else None
    if unit == "graph" and task is None and not isinstance(y, list | pd.Series | Mapping):
        task = task_of_graphs(as_array(y))
    labels = given.read(graph.row_ids, unit, None, task, lambda: x if x is None else as_features(x))
    splits = given.splits(bare.labels.splits, labels)
    return Dataset(graph, replace(labels, splits=splits, withheld=True))


def read_for_fit(data: Any, y: Any, task: str | None, with_features: bool, keep: Any) -> Dataset:
    """Without the columns that copy the label, except those to `keep`."""
    keep = tuple(keep) if pd.api.types.is_list_like(keep) else (keep,)
    if keep and isinstance(tables := _as_tables(data, False, None) or data, Tables):
        data = replace(tables, keep=tables.keep + keep)
    dataset = read_data(data, y, task, None, with_features)
    if keep and isinstance(data, PublicDataset):
        raise InputError("keep is for your own data: nothing is left out of a public dataset")
    is_own_arrays = dataset.graph.schema is None and not isinstance(data, PublicDataset)
    return without_copies(dataset, keep) if is_own_arrays else dataset


def with_own_labels(dataset: Dataset, data: Any, model: Any) -> Dataset:
    """For a model of nodes, with the y of these arrays. Tables bring theirs as they are read."""
    if model.level != "node" or model.known.held is None or dataset.graph.schema is not None:
        return dataset
    if isinstance(data, str | PathLike):
        with np.load(Path(data).expanduser()) as stored:
            return with_own_labels(dataset, stored, model)
    if not isinstance(data, Data | Mapping) or "y" not in data:
        return dataset
    arrays = {name: as_array(data[name]) for name in ("y", *SPLITS) if name in data}
    labels = usable_labels(dataset.name, arrays, model.task.as_argument, dataset.rows)
    is_alike = labels is not None and labels.shape[1] == model.known.labels[:1].numel()
    return replace(dataset, graph=dataset.graph.with_nodes(labels=labels if is_alike else None))


def id_column(data: Any) -> str:
    return key(data.id if isinstance(data, Tables) and data.id else "id")


def _read_arrays(data: Any, task: str | None, with_features: bool, least: int = 0) -> Dataset:
    """There are at `least` so many nodes, of which the last may have no edge."""
    if isinstance(data, PublicDataset):
        return Source(data.name, Path(data.root)).read(
            with_features, None if task == "given" else task
        )
    if isinstance(data, str | PathLike):
        return read_npz(Path(data).expanduser(), with_features, task)
    if (arrays := _as_arrays(data)) is None:
        return from_pyg(data, task, least)
    if "y" not in arrays and task not in ("link", "none", "given"):
        raise InputError("pass the labels as y")
    if _is_matrix(data) or least:  # y counts the nodes
        arrays["y"] = np.zeros(data.shape[0] if _is_matrix(data) else least)
    return from_arrays("data", arrays, with_features, task)


def _read_tables(
    tables: Tables, y: Any, task: str | None, schema: Schema | None, with_features: bool
) -> Dataset:
    if tables.database is not None or tables.questions is not None:
        if y is not None:
            raise InputError("with a database, the labels are a column of the questions: name it")
        return read_questions(tables, with_features, task, schema)
    given, ids = None, None
    if y is not None:
        if tables.edge_label:
            raise InputError("with edge_label, the labels are that column, so there is no y")
        if _are_columns([name := getattr(y, "name", None)], tables):  # or it would be a feature
            tables = replace(tables, label=(*tables.label, str(name)))
        frame = tables.nodes if isinstance(tables.nodes, pd.DataFrame) else None
        given = GivenLabels(y, id_column(tables), frame)
    elif not (tables.label or tables.edge_label or task in ("link", "none")):
        raise InputError("pass y, the name of the column or attribute to predict; or task='link'")
    if isinstance(graph := tables.edges, nx.Graph):
        if not len(graph):
            raise InputError("the graph has no nodes")
        is_of_edges = tables.edge_label or (schema is not None and schema.options.edge_label)
        nodes, edges = networkx_frames(graph, both_ways=not is_of_edges)
        if tables.nodes is None and not (tables.graph_id or tables.id):
            ids = pd.Series(list(graph)).to_numpy()
        tables = replace(tables, nodes=nodes if tables.nodes is None else tables.nodes, edges=edges)
    dataset = read_tables(tables, with_features, task, schema, given)
    if ids is None or len(ids) != dataset.graph.num_nodes:
        return dataset
    return replace(dataset, graph=dataset.graph.with_nodes(ids=ids))


def _as_tables(data: Any, has_two_sets: bool, schema: Schema | None) -> Tables | None:
    """Where there may be two sets of nodes, a sparse matrix may be of users by items."""
    if has_two_sets and issparse(data) and (schema is not None or len(set(data.shape)) > 1):
        arrays = entries_of(data)
        frame = pd.DataFrame(arrays["edge_index"].T, columns=["source", "target"])
        is_weighted = schema.options.weight if schema else "edge_weight" in arrays
        frame = frame.assign(weight=arrays.get("edge_weight", 1.0)) if is_weighted else frame
        return Tables(edges=frame, bipartite=True, weight="weight" if is_weighted else None)
    if isinstance(data, nx.Graph):
        return Tables(edges=data)
    if isinstance(data, str | PathLike) and Path(data).suffix.lower() != ".npz":
        return Tables(edges=data)
    if is_frame(data):
        raise InputError("say what this frame holds: Tables(nodes=frame), or Tables(edges=frame)")
    if not (isinstance(data, tuple | list) and len(data) == 2 and any(map(_is_table, data))):
        return None
    nodes, edges = data
    if nodes is not None and not _is_table(nodes):
        raise InputError("with a table of edges, the nodes must be a table too, or None")
    if edges is None or _is_table(edges):
        return Tables(nodes=nodes, edges=edges)
    if not is_frame(nodes):
        raise InputError("with a matrix of edges, the nodes must be a frame or a matrix")
    nodes = as_pandas(nodes)  # the matrix refers to its rows
    nodes = nodes if "id" in nodes else nodes.assign(id=nodes.index).rename_axis(None)
    arrays, ids = edge_arrays(edges, len(nodes)), nodes["id"].to_numpy()
    ends = arrays["edge_index"]
    if ends.dtype.kind not in "iu" or ((ends < 0) | (ends >= len(ids))).any():
        raise InputError("an array of edges holds row numbers. For ids, pass the edges as a frame.")
    frame = pd.DataFrame({"source": ids[ends[0]], "target": ids[ends[1]]})
    if (weights := arrays.get("edge_weight")) is None:
        return Tables(nodes=nodes, edges=frame)
    return Tables(nodes=nodes, edges=frame.assign(weight=weights), weight="weight")


def _as_arrays(data: Any) -> dict[str, np.ndarray] | None:
    if isinstance(data, dict | np.lib.npyio.NpzFile):
        if unknown := [name for name in data if name not in KNOWN]:
            raise InputError(f"data has the array {unknown[0]!r}, which is none of {KNOWN}")
        return {n: (as_features if n == "x" else as_array)(values) for n, values in data.items()}
    if _is_matrix(data):
        return edge_arrays(data, None)
    if isinstance(data, tuple | list) and len(data) == 2 and _is_matrix(data[0]):
        return edge_arrays(data[1], data[0].shape[0]) | {"x": as_features(data[0])}
    return None


def _is_table(value: Any) -> bool:
    return is_frame(value) or isinstance(value, str | PathLike | nx.Graph)


def _is_matrix(value: Any) -> bool:
    return issparse(value) or isinstance(value, np.ndarray | Tensor)


def _are_columns(names: list[Any], data: Any) -> bool:
    if not (isinstance(data, Tables) and is_frame(data.nodes)):
        return False
    headers = getattr(data.nodes, "column_names", None) or list(data.nodes.columns)  # type: ignore[union-attr]
    return all(isinstance(name, str) and name in headers for name in names)
