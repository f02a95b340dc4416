"""OGB's node, graph and link sets, from their raw files.

OGB's own loaders fail on today's torch, prompt on standard input, and can delete the dataset.
Only its catalogue and evaluators are used.
"""

import csv
import sys
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...core import checks
from ...errors import InputError, as_input_error
from ..dataset import Dataset
from ..graph_data import Edges, GraphData, Nodes
from ..labels import Labels, Split, TaskName
from ..links import link_labels
from .download import download
from .npz import map_array, read_arrays
from .numeric_csv import read_numbers
from .ogb_splits import WHOLE_SPLIT, read_pairs, read_rows

_TASKS: dict[str, TaskName] = {
    "multiclass classification": "classes",
    "binary classification": "binary",
    "regression": "regression",
    "link prediction": "binary",
}
_PACKAGES = {"ogbn": "nodeproppred", "ogbg": "graphproppred", "ogbl": "linkproppred"}
_CACHE = "allin_fast_cache"
_OWN_FILES = "edge.csv.gz", "num-node-list.csv.gz", "data.npz"  # in raw/, by which a set is known
SYNTHETIC = "SYNTHETIC.txt"  # marks a made-up folder, whose scores must not pass for real ones


@cache
def catalogue() -> dict[str, dict[str, str]]:
    """Each dataset's entry in OGB's master.csv, read without importing OGB."""
    spec = find_spec("ogb")
    entries: dict[str, dict[str, str]] = {}
    assert spec is not None and spec.origin is not None
    for package in _PACKAGES.values():
        with (Path(spec.origin).parent / package / "master.csv").open(encoding="utf-8") as file:
            keys, *columns = zip(*csv.reader(file), strict=True)
        entries |= {column[0]: dict(zip(keys, column, strict=True)) for column in columns}
    return entries


@cache
def evaluator(name: str) -> Any:
    sys.modules["outdated"] = None  # type: ignore[assignment]  # stops OGB's online version check
    return import_module(f"ogb.{_PACKAGES[name[:4]]}").Evaluator(name)


def read_ogb(name: str, root: Path, with_features: bool) -> Dataset:
    entry, is_node_level = catalogue()[name], name.startswith("ogbn")
    if entry.get("is hetero") == "True" or entry["task type"] not in _TASKS:
        raise InputError(f"{name} is not supported: it has typed nodes or edges, or sequences")
    folder = _locate(name, entry, root)
    if name.startswith("ogbl"):
        return _read_links(name, entry, folder, with_features)
    wanted = [kind for kind in ("node", "edge") if entry[f"has_{kind}_attr"] == "True"]
    reader = _read_binary if entry["binary"] == "True" else _read_text
    sizes, edge_counts, edges, y, features = reader(folder, entry, wanted * with_features)

    if edges.shape[1] != 2:
        raise InputError(f"{name}: the edge file has {edges.shape[1]} columns, not 2")
    ptr = torch.cat([sizes.new_zeros(1), sizes.cumsum(0)])
    if not is_node_level:  # ids are local to each graph
        owner = torch.repeat_interleave(edge_counts)
        if ((edges < 0) | (edges >= sizes[owner, None])).any():
            raise InputError(f"{name}: an edge has a node id that is out of range for its graph")
        edges = edges + ptr[owner, None]
    edge_index, edge_attr = edges.T, features.get("edge")
    if entry["add_inverse_edge"] == "True" and not _is_mirrored(entry):
        edge_index = torch.cat([edge_index, edge_index.flip(0)], 1)
        edge_attr = None if edge_attr is None else edge_attr.repeat(2, 1)

    task, tasks = _TASKS[entry["task type"]], int(entry["num tasks"])
    with as_input_error():  # a row that was cut short reads as NaN, which is no gap here
        for kind, values in features.items():
            checks.finite(f"{name}: {'x' if kind == 'node' else 'edge_attr'}", values)
    if y.shape[1] != tasks:
        raise InputError(f"{name}: the label file has {y.shape[1]} columns, not {tasks}")
    splits = folder / "split" / entry["split"]
    if (splits / WHOLE_SPLIT).is_file():
        split = read_rows(splits)
    else:
        files = [splits / f"{part}.csv.gz" for part in Split._fields]
        split = Split._make(_table(folder, file, np.int64, None)[:, 0] for file in files)
    is_real = not (folder / SYNTHETIC).exists()
    y = y[:, 0].nan_to_num(-1).long() if task == "classes" else y
    graph = GraphData(
        name if is_real else f"synthetic-{name}",
        Nodes(int(ptr[-1]), features.get("node")),
        Edges(edge_index, attr=edge_attr),
        None if is_node_level else ptr,
    )
    labels = Labels(y, task, entry["eval metric"], [split], evaluator=name if is_real else None)
    dataset, is_labelled = Dataset(graph, labels), labels.is_labelled
    if left_out := int(is_labelled.sum() - is_labelled[torch.cat(split)].sum()):
        raise InputError(f"{splits} leaves out {left_out} labelled rows: a file was cut or changed")
    return dataset


# Nodes and edges in each graph, [E, 2] edges, labels, and features by kind.
_Raw = tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Tensor]]


def _is_mirrored(entry: dict[str, str]) -> bool:
    """One graph's edges get their way back in the cache, so that memory never holds the list."""
    is_text = entry[""].startswith("ogbn") and entry["binary"] != "True"
    return is_text and entry["add_inverse_edge"] == "True"


def _table(folder: Path, file: Path, dtype: type, rows: int | None, twice: bool = False) -> Tensor:
    return read_numbers(file, dtype, rows, folder / _CACHE, twice)


def _read_text(folder: Path, entry: dict[str, str], kinds: list[str]) -> _Raw:
    def raw(name: str, dtype: type, rows: int | None) -> Tensor:
        twice = name.startswith("edge") and _is_mirrored(entry)
        return _table(folder, folder / "raw" / f"{name}.csv.gz", dtype, rows, twice)

    is_node_level = entry[""].startswith("ogbn")
    sizes = raw("num-node-list", np.int64, 1 if is_node_level else None)[:, 0]
    edge_counts = raw("num-edge-list", np.int64, len(sizes))[:, 0]
    rows = {"node": int(sizes.sum()), "edge": int(edge_counts.sum()), "graph": len(sizes)}
    level = "node" if is_node_level else "graph"
    dtype = np.int64 if entry.get("data type") == "mol" else np.float32  # category codes
    return (
        sizes,
        edge_counts,
        raw("edge", np.int32 if is_node_level else np.int64, rows["edge"]),
        raw(f"{level}-label", np.float32, rows[level]),
        {kind: raw(f"{kind}-feat", dtype, rows[kind]) for kind in kinds},
    )


def _arrays(folder: Path, file: str, *names: str) -> list[Tensor]:
    arrays = read_arrays(folder / "raw" / file, names)[0]
    if missing := [name for name in names if name not in arrays]:
        raise InputError(f"{folder / 'raw' / file} has no array {missing[0]!r}")
    return [torch.from_numpy(arrays[name]) for name in names]


def _read_binary(folder: Path, entry: dict[str, str], kinds: list[str]) -> _Raw:
    sizes, edge_counts = _arrays(folder, "data.npz", "num_nodes_list", "num_edges_list")
    path, cache = folder / "raw/data.npz", folder / _CACHE
    edge_index = map_array(path, "edge_index", np.int32, cache)
    features = [map_array(path, f"{kind}_feat", np.float32, cache) for kind in kinds]
    y = _arrays(folder, "node-label.npz", "node_label")[0].float()
    return sizes, edge_counts, edge_index.T, y, dict(zip(kinds, features, strict=True))


def _read_links(name: str, entry: dict[str, str], folder: Path, with_features: bool) -> Dataset:
    """The graph is the training split's edges. Edge features and weights are not read."""
    wanted = with_features and entry["has_node_attr"] == "True"
    if entry["binary"] == "True":
        sizes, *features = _arrays(folder, "data.npz", "num_nodes_list", *["node_feat"] * wanted)
    else:
        sizes = _table(folder, folder / "raw/num-node-list.csv.gz", np.int64, 1)
        files = [folder / "raw/node-feat.csv.gz"] * wanted
        features = [_table(folder, file, np.float32, int(sizes)) for file in files]
    (edges, _), valid, test = read_pairs(folder / "split" / entry["split"])
    if entry["add_inverse_edge"] == "True":
        edges = torch.cat([edges, edges.flip(0)], 1)
    graph = GraphData(name, Nodes(int(sizes), features[0] if features else None), Edges(edges))
    labels = replace(link_labels(valid, test), metric=entry["eval metric"], evaluator=name)
    return Dataset(graph, labels)


def _locate(name: str, entry: dict[str, str], root: Path) -> Path:
    """Another loader's folder of the same name, or an empty one, is left as it is."""
    stem = name.replace("-", "_")
    folders = [root / stem, root / f"{stem}_pyg", root / entry["download_name"]]
    for folder in folders:
        if any((folder / "raw" / file).is_file() for file in _OWN_FILES):
            return folder
    by_hand = f"You can also unzip that file into {root} yourself."
    for folder in folders:
        if not folder.exists():
            download([entry["url"]], folder, by_hand)
            return folder
    raise InputError(f"{folders[0]} does not hold {name}. Move that folder away to download anew.")
