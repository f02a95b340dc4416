"""A user's own graph or graphs, from named arrays. docs/formats.md lists them."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array, issparse
from torch import Tensor

from ...core.memory import require_memory
from ...core.tensors import dense, sparse
from ...errors import InputError
from ...graph.batching import read_batch
from ...graph.edges import edge_list
from ..dataset import Dataset
from ..graph_data import Edges, GraphData, Nodes
from ..labels import Labels, Split
from ..words import is_bag_of_words

MASKS = "train_mask", "val_mask", "test_mask"
_EDGES = "edge_index", "edge_weight", "edge_attr", "edge_label_index"
# The other names that a part of a split goes by, as a mask or as a list of rows.
_PARTS = {"train": MASKS[0], "val": MASKS[1], "valid": MASKS[1], "validation": MASKS[1]}
_PARTS |= {"test": MASKS[2]}
SPLITS = {f"{p}_{form}": mask for p, mask in _PARTS.items() for form in ("mask", "idx", "index")}
KNOWN = "x", "y", "batch", "ptr", *_EDGES, *SPLITS


def from_arrays(
    source: str, stored: dict[str, Any], with_features: bool, task: str | None
) -> Dataset:
    """`task` says how to read y; None guesses. With "link" or "none", y and masks are not used.

    With "given", the labels will come from elsewhere, so the masks are used and y is not.
    """
    has_labels = task not in ("link", "none", "given")
    for name in ("edge_index", "y") if has_labels else ("edge_index",):
        if name not in stored:
            raise InputError(f"{source} has no array {name!r}, only {list(stored)}")
    if not has_labels and "y" in stored:  # only its length matters, whatever it holds
        stored = stored | {"y": np.zeros(stored["y"].shape[:1])}
    arrays = {name: _tensor(source, name, array) for name, array in stored.items()}
    count = _count_nodes(source, arrays, has_labels)
    x, attr = (features(arrays.get(name)) if with_features else None for name in ("x", "edge_attr"))
    index, weight, ptr = arrays["edge_index"], arrays.get("edge_weight"), arrays.get("ptr")
    weight = None if weight is None else torch.atleast_1d(weight.double().squeeze())
    if "batch" in arrays or "ptr" in arrays:
        try:
            ptr, order = _graphs(arrays, count)
        except (ValueError, TypeError) as error:
            raise InputError(f"{source}: {error}") from error
        index, x = order.argsort()[index], None if x is None else x.index_select(0, order)
    x = x.coalesce() if x is not None and x.is_sparse else x
    graph = GraphData(PurePath(source).name, Nodes(count, x), Edges(index, weight, attr), ptr)
    if has_labels:
        labels = _labels(source, arrays["y"], task)
        return Dataset(graph, replace(labels, splits=_splits(source, stored, len(labels.y))))
    if task == "given":
        return Dataset(graph, Labels.none(graph.rows, splits=_splits(source, stored, graph.rows)))
    pairs = arrays.get("edge_label_index") if task == "none" else None
    if pairs is not None and (pairs.dim() != 2 or len(pairs) != 2):
        raise InputError(f"{source}: edge_label_index must have shape [2, pairs]")
    return Dataset.unlabelled(graph, pairs)


def relabelled(dataset: Dataset, y: np.ndarray, task: str | None) -> Dataset:
    """With these labels for its rows."""
    found = array_labels(dataset.name, y, task)
    return dataset.with_labels(y=found.y, task=found.task, metric=found.metric)


def array_labels(source: str, y: np.ndarray, task: str | None) -> Labels:
    """In an array, integers are classes with −1 for unlabelled, and floats are values."""
    return _labels(source, _tensor(source, "y", y), task)


def usable_labels(source: str, stored: dict[str, Any], task: str, rows: int) -> Tensor | None:
    """`Nodes.labels`: y, and if there is a split, only where every split trains on it."""
    if stored["y"].shape[:1] != (rows,):
        return None
    labels = array_labels(source, stored["y"], task).as_floats().clone()
    for split in _splits(source, stored, rows):
        labels[torch.ones(rows, dtype=torch.bool).index_fill_(0, split.train, False)] = torch.nan
    return labels


def with_masks(source: str, stored: dict[str, Any], rows: int) -> dict[str, Any]:
    """With each part of a split as a mask, under its name in `MASKS`."""
    found = {name: values for name, values in stored.items() if name not in SPLITS}
    for name in SPLITS.keys() & stored.keys():
        mask = stored[name]
        if not name.endswith("mask") and mask.dtype.kind != "b":
            if mask.dtype.kind not in "iu" or ((mask < 0) | (mask >= rows)).any():
                raise InputError(f"{source}: {name} must hold row numbers below {rows}")
            mask = np.bincount(mask.ravel().astype(np.int64), minlength=rows) > 0
        if not np.array_equal(found.setdefault(SPLITS[name], mask), mask):
            raise InputError(f"{source}: {name} differs from another array for that part")
    return found


def _count_nodes(source: str, arrays: dict[str, Tensor], has_labels: bool) -> int:
    for name in "x", "batch":
        if name in arrays and arrays[name].dim() in (1, 2):
            return len(arrays[name])
    ids = arrays.get("ptr", arrays["edge_index"] + 1)
    labels = len(arrays["y"]) if "y" in arrays and arrays["y"].dim() else 0
    if has_labels and "ptr" not in arrays:
        return labels
    count = max(int(ids.max()) if ids.numel() else 0, 0 if "ptr" in arrays else labels)
    if count > max(labels, 10**6 + 10 * arrays["edge_index"].numel()):
        raise InputError(f"{source} has the node id {count - 1}, but ids must be row numbers")
    return count


def _graphs(arrays: dict[str, Tensor], count: int) -> tuple[Tensor, Tensor]:
    """The ptr, and the order that puts each graph's nodes together."""
    batch, ptr = arrays.get("batch"), arrays.get("ptr")
    read_batch(batch, ptr, count, torch.device("cpu"))
    edges = edge_list(arrays["edge_index"], count, None, "source_to_target")[0]
    batch = torch.repeat_interleave(arrays["ptr"].diff()) if batch is None else batch
    if not torch.equal(*batch[edges]):
        raise ValueError("an edge joins two different graphs")
    if ptr is None:
        if count and batch.max() > 10**6 + count:
            raise ValueError(f"batch has the graph id {batch.max()}, but ids must be row numbers")
        ptr = torch.cat([batch.new_zeros(1), batch.bincount().cumsum(0)])
    return ptr, batch.argsort(stable=True)


def _labels(source: str, y: Tensor, task: str | None) -> Labels:
    if y.dim() not in (1, 2):
        raise InputError(
            f"{source}: y must have shape [rows] or [rows, tasks], not {list(y.shape)}"
        )
    y = y[:, None] if y.dim() == 1 else y
    if task == "regression" or (task is None and y.is_floating_point()):
        return Labels(y if y.is_floating_point() else y.double(), "regression", "rmse")
    y = y.nan_to_num(-1, torch.inf, -torch.inf)
    if task == "multilabel" or (task is None and y.shape[1] != 1):
        if ((y != -1) & (y != 0) & (y != 1)).any():
            raise InputError(
                f"{source}: for many labels a row, y must hold 0, 1, or -1 for unknown"
            )
        return Labels(y.float().where(y >= 0, torch.nan), "binary", "rocauc")
    if y.shape[1] != 1 or (y != y.long()).any():
        raise InputError(f"{source}: for classes, y must hold one whole number a row")
    return Labels(y[:, 0].long())


def _tensor(source: str, name: str, array: Any) -> Tensor:
    """In int64 or float64 of this machine's byte order, whatever it was saved in."""
    if isinstance(array, Tensor):  # made by a reader, so it needs no copy
        return array
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source}: {name} must hold numbers, not {array.dtype}")
    if issparse(array):
        return _sparse_features(source, name, coo_array(array))
    if array.dtype.kind != "f":
        return torch.from_numpy(array.astype(np.int64))
    return torch.from_numpy(array.astype(np.float32 if array.itemsize <= 4 else np.float64))


def _sparse_features(source: str, name: str, matrix: coo_array) -> Tensor:
    """They stay sparse if that is how the models would hold them."""
    if name != "x" or matrix.ndim != 2 or not is_bag_of_words(matrix.nnz, *matrix.shape):
        require_memory(16 * np.prod(matrix.shape, dtype=float), f"{source}: {name}", "")
        return _tensor(source, name, matrix.toarray())
    rows, columns, values = (_tensor(source, name, each) for each in (*matrix.coords, matrix.data))
    return sparse(rows[values != 0], columns[values != 0], values[values != 0], matrix.shape)


def features(values: Tensor | None) -> Tensor | None:
    """A user's integers are numbers here, not category codes."""
    if values is None:
        return None
    values = values if values.is_floating_point() else values.double()
    return values[:, None] if values.dim() == 1 else values


def _splits(source: str, stored: dict[str, Any], rows: int) -> list[Split]:
    """Masks of shape [n, k] are k splits. Without train_mask, training takes the rest."""
    masks, stored = {}, with_masks(source, stored, rows)
    for name in MASKS:
        if name not in stored:
            continue
        mask = _tensor(source, name, stored[name])
        if mask.dim() not in (1, 2) or len(mask) != rows or ((mask != 0) & (mask != 1)).any():
            raise InputError(f"{source}: {name} must hold True or False for each of {rows} labels")
        masks[name] = mask.reshape(rows, -1).bool()
    if not masks:
        return []
    if len({mask.shape[1] for mask in masks.values()} - {1}) > 1:
        raise InputError(f"{source}: the masks hold different numbers of splits")
    valid, test = (masks.get(name, torch.zeros(rows, 1, dtype=torch.bool)) for name in MASKS[1:])
    return splits_from_masks(masks.get("train_mask", ~(valid | test)), valid, test)


def splits_from_masks(*masks: Tensor) -> list[Split]:
    columns = torch.broadcast_tensors(*(mask.reshape(len(mask), -1) for mask in masks))
    return [
        Split._make(mask[:, i].nonzero()[:, 0] for mask in columns)
        for i in range(columns[0].shape[1])
    ]


def as_array(values: Any) -> np.ndarray:
    if not isinstance(values, Tensor):
        return values.toarray() if issparse(values) else np.asarray(values)
    values = dense(values.detach().cpu())
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()


def as_features(values: Any) -> Any:
    """As an array, or as SciPy's sparse matrix if they are sparse."""
    if hasattr(values, "to_scipy"):  # torch-sparse's
        return values.to_scipy(layout="coo")
    if isinstance(values, Tensor) and values.layout != torch.strided and values.dim() == 2:
        matrix = values.detach().cpu().to_sparse_coo().coalesce()
        return coo_array((as_array(matrix.values()), matrix.indices().numpy()), matrix.shape)
    return values if issparse(values) else as_array(values)
