"""Which splits a run trains on: the dataset's own, folds, or a seeded one."""

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .dataset import Dataset
from .labels import Labels, Split
from .links import keys_of


def splits_of_run(dataset: Dataset, run: int, seed: int, chosen: int | None) -> list[Split]:
    """One split, or every fold. They hold labelled rows only."""
    if dataset.level == "link" and chosen in (None, 0):
        return dataset.labels.splits  # links are learned from the graph's own edges
    if dataset.labels.folds:
        folds = _deal(dataset, dataset.labels.folds, seed)
        available = [_from_folds(folds, i, (i + 1) % len(folds)) for i in range(len(folds))]
    else:
        available = dataset.labels.splits or [_from_folds(_deal(dataset, 5, seed), 4, 2)]
    if chosen is not None and not 0 <= chosen < len(available):
        raise InputError(f"--split {chosen}: {dataset.name} has splits 0 to {len(available) - 1}")
    if chosen is not None or not dataset.labels.folds:
        available = [available[run % len(available) if chosen is None else chosen]]
    is_labelled = dataset.labels.is_labelled
    splits = [Split._make(rows[is_labelled[rows]] for rows in split) for split in available]
    if not all(len(split.train) for split in splits):
        raise InputError(f"{dataset.name}: there are no training labels")
    return splits


def parts_by_time(
    times: np.ndarray, is_counted: np.ndarray, held: tuple[float, float] = (0.2, 0.2)
) -> np.ndarray:
    """0, 1 and 2 for training, validation and testing, which take the `held` shares of the counted
    rows as nearly as they can: rows of one time stay together."""
    moments, counts = np.unique(times[is_counted], return_counts=True)
    if len(moments) < 3:
        raise InputError(
            f"--time needs 3 different times to split by, and there are {len(moments)}"
        )
    later = counts[::-1].cumsum()[::-1] / counts.sum()  # the share from each moment on
    test = 2 + np.abs(later[2:] - held[1]).argmin()
    valid = 1 + np.abs(later[1:test] - sum(held)).argmin()
    return np.searchsorted(moments[[valid, test]], times, side="right")


def carved(dataset: Dataset, train: Tensor, seed: int) -> Tensor:
    """A fifth of these edges, to validate on: the latest, if they have times."""
    if dataset.graph.edges.time is None:
        return train[torch.isin(train, _deal(dataset, 5, seed)[0])]
    times = dataset.graph.edges.time[train]
    return train[times > times.kthvalue(1 + 4 * len(times) // 5).values]


def held_out(labels: Labels, train: Tensor, seed: int) -> Split:
    """These nodes or graphs, with a fifth of them set apart to validate on."""
    valid, *rest = _stratified(labels, train, 5, seed)
    return Split(torch.cat(rest), valid, train[:0])


def _deal(dataset: Dataset, count: int, seed: int) -> list[Tensor]:
    """The labelled rows in `count` folds. Edges between the same two nodes stay together."""
    rows = dataset.labels.is_labelled.nonzero()[:, 0]
    if dataset.pairs is None:
        return _stratified(dataset.labels, rows, count, seed)
    keys = keys_of(dataset.pairs, dataset.graph.num_nodes)
    firsts = rows[np.unique(keys[rows], return_index=True)[1]]
    folds = _stratified(dataset.labels, firsts, count, seed)
    return [rows[torch.isin(keys[rows], keys[fold])] for fold in folds]


def _stratified(labels: Labels, rows: Tensor, count: int, seed: int) -> list[Tensor]:
    """Each fold gets its share of every class."""
    rows = rows[torch.from_numpy(np.random.RandomState(seed).permutation(len(rows)))]
    if labels.task == "classes":
        rows = rows[labels.y[rows].argsort(stable=True)]
    return [rows[first::count] for first in range(count)]


def _from_folds(folds: list[Tensor], test: int, valid: int) -> Split:
    train = [fold for i, fold in enumerate(folds) if i not in (test, valid)]
    return Split(torch.cat(train), folds[valid], folds[test])
