"""Finding the columns that give the label away."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from ..core.memmap import taken
from ..core.messages import abridged
from ..errors import InputError
from .dataset import Dataset
from .labels import Labels

_LEAST_ROWS, _SAMPLED_ROWS, _LEAST_APART, _BLOCK = 20, 64, 6, 64
log = logging.getLogger(__name__)
# Gives these rows of these columns, or of all, as numbers with NaN for gaps.
Reader = Callable[[np.ndarray, np.ndarray | slice], np.ndarray]


def copies(read: Reader, labels: Labels, owners: np.ndarray, may_be_cut: bool = False) -> list[int]:
    """The columns that restate the label of each row's owner: a node, a graph or an edge.

    A copy of values rises or falls with them. Copies of classes have one value for each class, and
    together tell all the classes apart, as their dummies do. With `may_be_cut`, so does a column
    that two classes were cut from, such as a rating that gave a sign.
    """
    found: set[int] = set()
    for y in labels.as_floats().numpy().T[:8]:
        rows = np.flatnonzero(~np.isnan(y[owners]))
        rows = rows[y[owners[rows]].argsort(kind="stable")]
        if len(np.unique(owners[rows])) < _LEAST_ROWS:
            continue
        ys, step = y[owners[rows]], 1 + len(rows) // _SAMPLED_ROWS
        if labels.task == "regression":
            sample = np.arange(0, len(rows), step)
            test = _follows_values
        else:
            starts = np.unique(ys, return_index=True)[1][: 4 * _SAMPLED_ROWS]
            firsts = (starts[:, None] + np.arange(3)).clip(max=len(rows) - 1)
            sample = np.union1d(firsts, np.arange(0, len(rows), step))
            test = _is_cut if may_be_cut and len(starts) == 2 else _follows_classes
        # Few columns pass on a sample, so only those are read whole.
        columns = np.flatnonzero(test(read(rows[sample], slice(None)), ys[sample]))
        passed = [columns[:0]]
        for block in np.array_split(columns, 1 + len(columns) // _BLOCK) if len(columns) else ():
            x, are_values = read(rows, block), labels.task == "regression"
            passed.append(block[test(x, ys) & _are_sure(x, ys, owners[rows], are_values)])
        if len(columns := np.concatenate(passed)) and (
            test is not _follows_classes or _tell_all_classes(read(rows, columns), ys)
        ):
            found |= set(columns.tolist())
    return sorted(found)


def notice_left_out(names: Sequence[str]) -> None:
    if names:
        log.warning(
            "Left out as a copy of the label: %s. If it is known before the label is, bring it "
            "back with --keep (keep=).",
            abridged(names, 5),
        )


def without_copies(dataset: Dataset, keep: Sequence[str | int]) -> Dataset:
    """For arrays. Their values are left out only if they equal the label."""
    x, labels, graph = dataset.graph.nodes.x, dataset.labels, dataset.graph
    width = 0 if x is None else x.shape[1]
    if wrong := [each for each in keep if not (str(each).isdigit() and int(each) < width)]:
        raise InputError(f"--keep {wrong[0]}: for arrays, give the number of a column of x")
    if x is None or not x.is_floating_point() or dataset.level != "node":
        return dataset

    def read(rows: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        part = x if isinstance(columns, slice) else x.index_select(1, torch.from_numpy(columns))
        return taken(part, torch.from_numpy(rows)).double().numpy()

    def is_equal(column: int) -> bool:
        values, y = read(np.arange(len(x)), np.array([column])), labels.y.numpy()
        return bool((np.isclose(values, y) | np.isnan(values + y)).all(0).any())

    found = {*copies(read, labels, np.arange(len(x)))} - {*map(int, keep)}
    found = {each for each in found if labels.task != "regression" or is_equal(each)}
    notice_left_out([f"x[:, {each}]" for each in sorted(found)])
    return replace(dataset, graph=graph.with_nodes(left_out=tuple(sorted(found))))


def _ranges(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least and greatest value for each label. `y` is sorted."""
    starts = np.unique(y, return_index=True)[1]
    return np.fmin.reduceat(x, starts), np.fmax.reduceat(x, starts)


def _follows_classes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    low, high = _ranges(x, y)
    return ~(low < high).any(0) & (np.fmin.reduce(low) < np.fmax.reduce(high))


def _is_cut(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    low, high = _ranges(x, y)
    return (high[0] < low[1]) | (high[1] < low[0])


def _follows_values(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    steps = np.diff(pd.DataFrame(_ranges(x, y)[0]).ffill().to_numpy(), axis=0)
    rises, falls = (steps > 0).sum(0), (steps < 0).sum(0)
    is_strict = rises + falls >= 0.9 * (~np.isnan(_ranges(x, y)[0])).sum(0) - 1
    return _follows_classes(x, y) & ((rises == 0) | (falls == 0)) & is_strict


def _are_sure(x: np.ndarray, y: np.ndarray, owners: np.ndarray, are_values: bool) -> np.ndarray:
    """On enough owners. A class of one row would be told by any column that is 0 elsewhere."""
    firsts = np.unique(owners, return_index=True)[1]
    x, y = x[firsts], y[firsts]
    filled = (~np.isnan(x)).sum(0) - (0 if are_values else len(np.unique(y)))
    apart = (np.abs(x - pd.DataFrame(x).median().to_numpy()) > 0).sum(0)
    return (filled >= _LEAST_ROWS) & (apart >= _LEAST_APART)


def _tell_all_classes(x: np.ndarray, y: np.ndarray) -> bool:
    """A country says much of a city and is no copy of it. Rare classes may lack a dummy."""
    counts = np.unique(y, return_counts=True)[1]
    values = _ranges(x, y)[0][counts >= min(_LEAST_APART, np.median(counts))]
    return not pd.DataFrame(values).dropna(how="all").duplicated().any()
