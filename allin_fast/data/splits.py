"""Which splits a run trains on: the dataset's own, folds, or a seeded one."""

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .dataset import Dataset, Split


def splits_of_run(dataset: Dataset, run: int, seed: int, chosen: int | None) -> list[Split]:
    """One split, or every fold. They hold labelled rows only."""
    if dataset.pairs is not None and chosen in (None, 0):
        return dataset.splits  # links are learned from the graph's own edges
    if dataset.folds:
        folds = _deal(dataset, dataset.folds, seed)
        available = [_from_folds(folds, i, (i + 1) % len(folds)) for i in range(len(folds))]
    else:
        available = dataset.splits or [_from_folds(_deal(dataset, 5, seed), 4, 2)]
    if chosen is not None and not 0 <= chosen < len(available):
        raise InputError(f"--split {chosen}: {dataset.name} has splits 0 to {len(available) - 1}")
    if chosen is not None or not dataset.folds:
        available = [available[run % len(available) if chosen is None else chosen]]
    is_labelled = dataset.is_labelled
    splits = [Split._make(rows[is_labelled[rows]] for rows in split) for split in available]
    if not all(len(split.train) for split in splits):
        raise InputError(f"{dataset.name}: there are no training labels")
    return splits


def _deal(dataset: Dataset, count: int, seed: int) -> list[Tensor]:
    """The labelled rows in `count` folds, each with its share of every class."""
    rows = dataset.is_labelled.nonzero()[:, 0]
    rows = rows[torch.from_numpy(np.random.RandomState(seed).permutation(len(rows)))]
    if dataset.task == "classes":
        rows = rows[dataset.y[rows].argsort(stable=True)]
    return [rows[first::count] for first in range(count)]


def _from_folds(folds: list[Tensor], test: int, valid: int) -> Split:
    train = [fold for i, fold in enumerate(folds) if i not in (test, valid)]
    return Split(torch.cat(train), folds[valid], folds[test])
