"""Noticing a feature that gives the label away."""

import logging
from collections.abc import Sequence

import torch

from ..core.memmap import taken
from .dataset import Dataset

_LEAST_ROWS, _CELLS = 20, 4 * 10**6
log = logging.getLogger(__name__)


def notice_copies_of_the_label(dataset: Dataset, names: Sequence[str]) -> None:
    """A copy has one value for each class, or rises or falls with the label's values."""
    if dataset.level != "node" or dataset.x is None:
        return
    rows = dataset.is_labelled.nonzero()[:, 0]
    rows = rows[:: 1 + len(rows) * dataset.x.shape[1] // _CELLS]
    x, is_copy = taken(dataset.x, rows), torch.zeros(len(names), dtype=torch.bool)
    for y in dataset.y[rows].reshape(len(rows), -1).T[:8] if len(rows) else ():
        y, order = y.sort()
        y, order = y[~y.isnan()], order[~y.isnan()]
        steps, is_tie = x[order].diff(dim=0), y.diff() == 0
        if (int(is_tie.sum()) if dataset.task == "classes" else len(y)) < _LEAST_ROWS:
            continue
        is_function = (steps[is_tie] == 0).all(0) & (steps != 0).any(0)
        if dataset.task == "regression":
            is_function &= (steps[~is_tie] > 0).all(0) | (steps[~is_tie] < 0).all(0)
        else:  # a class of one row would be told by any column that is 0 elsewhere
            is_function &= (x != x.median(0).values).sum(0) > 5
        is_copy |= is_function
    if is_copy.any():
        found = dict.fromkeys(names[i] for i in is_copy.nonzero()[:, 0].tolist())
        log.warning(
            "%s seems to be a copy of the label, which would make the scores too good. If it is "
            "not known before the label is, leave it out (--ignore).",
            ", ".join(list(found)[:5]),
        )
