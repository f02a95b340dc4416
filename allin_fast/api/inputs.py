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

from ..data.dataset import Dataset
from ..data.readers.arrays import KNOWN, as_array, from_arrays, relabelled
from ..data.readers.matrices import edge_arrays
from ..data.readers.pyg_data import from_pyg
from ..data.source import Source
from ..data.tables.files import as_pandas, is_frame
from ..data.tables.graph_files import networkx_frames
from ..data.tables.options import Tables
from ..data.tables.reading import read_tables
from ..data.tables.schema import Schema
from ..data.tables.table import key
from ..errors import InputError
from .labels import encoded, with_labels_by_id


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
    data = _as_tables(data) or data
    if y is not None and task == "link":
        raise InputError("task='link' learns from the edges themselves, so it takes no y")
    if isinstance(y, str) or (isinstance(y, list) and y and _are_columns(y, data)):
        if not isinstance(data, Tables):
            raise InputError(f"y={y!r} names a column, which needs frames or a networkx graph")
        names = (y,) if isinstance(y, str) else tuple(y)
        if data.label not in ((), names):
            raise InputError(f"y is {names}, but the tables' label is {data.label}")
        data, y = replace(data, label=names), None
    if y is None:
        return _read(data, None, task, schema, with_features)
    if _are_columns([name := getattr(y, "name", None)], data):  # or it would be a feature too
        data = replace(data, label=(*data.label, name))
    if isinstance(y, Mapping) or (
        isinstance(y, pd.Series) and key(y.index.name) == id_column(data)
    ):
        return with_labels_by_id(_unlabelled(data, schema, with_features), y, task)
    labels, classes = encoded(y, task)
    if isinstance(data, PublicDataset | str | PathLike):
        raise InputError("a file or a public dataset has its own labels. For others, pass a dict.")
    if not isinstance(data, Tables):
        return _read(data, labels, task, schema, with_features).with_labels(names=classes)
    if data.split_column or data.time or data.edge_label:
        raise InputError("with split_column, time or edge_label, y must be a column's name")
    return relabelled(_unlabelled(data, schema, with_features), labels, task).with_labels(
        names=classes
    )


def id_column(data: Any) -> str:
    return key(data.id if isinstance(data, Tables) and data.id else "id")


def _unlabelled(data: Any, schema: Schema | None, with_features: bool) -> Dataset:
    """The columns of the data's own labels and split are still no features."""
    if isinstance(data, Tables):
        answers = (*data.label, *filter(None, [data.split_column])) if with_features else ()
        data = replace(data, label=(), split_column=None, ignore=data.ignore + answers)
    return _read(data, None, "none", schema, with_features)


def _read(
    data: Any, y: np.ndarray | None, task: str | None, schema: Schema | None, with_features: bool
) -> Dataset:
    if isinstance(data, PublicDataset):
        return Source(data.name, Path(data.root)).read(with_features, task, schema)
    if isinstance(data, str | PathLike):
        return Source(graph=Path(data)).read(with_features, task, schema)
    if isinstance(data, Tables):
        return _read_tables(data, task, schema, with_features)
    if (arrays := _as_arrays(data)) is None:
        return from_pyg(data, y, task)
    arrays |= {} if y is None else {"y": y}
    if "y" not in arrays and task not in ("link", "none"):
        raise InputError("pass the labels as y")
    if _is_matrix(data):  # y counts the nodes, the last of which may have no edge
        count = data.shape[0]
        if len(labels := arrays.setdefault("y", np.zeros(count))) != count:
            raise InputError(f"data: there are {len(labels)} labels for {count} nodes")
    return from_arrays("data", arrays, with_features, task)


def _read_tables(
    tables: Tables, task: str | None, schema: Schema | None, with_features: bool
) -> Dataset:
    if not (tables.label or tables.edge_label or task in ("link", "none")):
        raise InputError("pass y, the name of the column or attribute to predict; or task='link'")
    if not isinstance(graph := tables.edges, nx.Graph):
        return read_tables(tables, with_features, task, schema)
    if not len(graph):
        raise InputError("the graph has no nodes")
    nodes, edges = networkx_frames(graph)
    if tables.nodes is not None:
        return read_tables(replace(tables, edges=edges), with_features, task, schema)
    dataset = read_tables(replace(tables, nodes=nodes, edges=edges), with_features, task, schema)
    if tables.graph_id or tables.id:
        return dataset
    return replace(dataset, graph=dataset.graph.with_nodes(ids=pd.Series(list(graph)).to_numpy()))


def _as_tables(data: Any) -> Tables | None:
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
    nodes = nodes if "id" in nodes else nodes.reset_index(names="id")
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
        return {name: as_array(values) for name, values in data.items()}
    if _is_matrix(data):
        return edge_arrays(data, None)
    if isinstance(data, tuple | list) and len(data) == 2 and _is_matrix(data[0]):
        return edge_arrays(data[1], data[0].shape[0]) | {"x": as_array(data[0])}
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
