"""Regression kriging: a linear trend in a node's features, whose residuals its neighbours share.

A neighbour's high value says little if that neighbour's own features explain it.
"""

import torch
from torch import Tensor

from ...core import memmap
from ...core.storage import Tensors
from ...distributed.partition import RowPartition
from .head import Head, Problem, joined
from .linear import Linear
from .regression import BLOCK_ROWS, LEFT_OUT_ROWS

_GROUPS = ["own", "hop1", "hop2", "structure"]
# For each column. With fewer, a neighbour's residual would betray this node's label.
_LEAST_LABELS = 4


def fit_trend(
    groups: Tensors, train: Tensor, values: Tensor, partition: RowPartition, backend: str
) -> Head | None:
    """For the `values` of the `train` rows. None if they are too few."""
    if len(train) < _LEAST_LABELS * sum(groups[name].shape[1] for name in _GROUPS):
        return None
    device, count = groups["own"].device, min(len(train), LEFT_OUT_ROWS)
    order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
    train, targets = train[order], (values - values.nanmean(0)).nan_to_num(0)[order].to(device)
    held = {name: partition.picked(groups[name], train[:count]) for name in _GROUPS}
    problem = Problem(
        groups, held, train.to(device), targets, targets[:count], count, partition, backend
    )
    trend = Linear.fit(_GROUPS, problem)[0].to("cpu")
    return partition.ranks.broadcast_result(lambda: trend)


def trend_at(
    trend: Head, groups: Tensors, rows: Tensor, partition: RowPartition, backend: str
) -> Tensor:
    trend, spans = trend.to(groups["own"].device), memmap.spans(len(groups["own"]), 1, BLOCK_ROWS)
    blocks = (joined({name: groups[name][span] for name in _GROUPS}, _GROUPS) for span in spans)
    found = torch.cat([trend(block, backend) for block in blocks])
    return partition.picked(found, rows).cpu()
