"""Bringing a dataset's features to a common scale, with statistics that a saved model keeps."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..sparse import sum_by
from .dataset import Dataset

_SPARSE_DENSITY, _SPARSE_WIDTH = 0.1, 200
_BLOCK_FLOATS = 2**24  # float64 work goes a block of rows at a time


class Scaling(NamedTuple):
    """Category codes become one-hot columns; then (x − shift) · gain."""

    categories: Tensor  # [2, columns]: each one-hot column's source column and code; or [2, 0]
    shift: Tensor
    gain: Tensor

    @staticmethod
    def fit(x: Tensor) -> "Scaling":
        """Dense columns get z-scores. 0/1 and mostly zero columns keep their zeros, which are
        worth 3 points on CiteSeer, and get a largest magnitude of 1."""
        if not x.is_floating_point():
            pairs = [(i, int(code)) for i, column in enumerate(x.T) for code in column.unique()]
            ones = torch.ones(len(pairs), dtype=torch.float64)
            return Scaling(torch.tensor(pairs).T.contiguous(), ones * 0, ones)
        shifts, gains = [], []
        for block in x.split(max(1, _BLOCK_FLOATS // max(1, len(x))), 1):
            is_zero, peak = block == 0, block.abs().amax(0).double()
            keeps_zeros = (is_zero | (block == peak)).all(0) | (is_zero.sum(0) > len(x) / 2)
            unit = block.double() / peak.where(peak > 0, 1)
            deviation, mean = (value * peak for value in torch.std_mean(unit, 0, correction=0))
            keeps_zeros |= deviation == 0
            size = peak.where(keeps_zeros, deviation)
            shifts.append(mean * ~keeps_zeros)
            gains.append(size.where(size > 0, 1).reciprocal())
        return Scaling(torch.empty(2, 0, dtype=torch.int64), torch.cat(shifts), torch.cat(gains))

    def apply(self, x: Tensor) -> Tensor:
        column, code = self.categories
        out = torch.empty(len(x), len(self.gain))
        rows = max(1, _BLOCK_FLOATS // len(self.gain))
        for block, target in zip(x.split(rows), out.split(rows), strict=True):
            block = block[:, column] == code if len(code) else block
            target.copy_((block.double() - self.shift) * self.gain)
        return out


def is_bag_of_words(x: Tensor) -> bool:
    return x.shape[1] >= _SPARSE_WIDTH and bool(x.count_nonzero() < _SPARSE_DENSITY * x.numel())


def model_inputs(
    dataset: Dataset, directed: bool, scalings: dict[str, Scaling] | None = None
) -> tuple[Dataset, dict[str, Scaling]]:
    """The dataset with cleaned edges and scaled features, and the scalings, fitted unless given.

    Nodes without features get their log-degree, a constant, and the mean of their edges' features.
    """
    scalings = dict(scalings or {})

    def scaled(name: str, values: Tensor) -> Tensor:
        if name not in scalings:
            scalings[name] = Scaling.fit(values)
        return scalings[name].apply(values)

    x, edge_attr = dataset.x, dataset.edge_attr
    has_edge_features = edge_attr is not None and edge_attr.numel()
    edge_attr = (
        scaled("edge_attr", edge_attr) if edge_attr is not None and has_edge_features else None
    )
    dataset = replace(dataset, x=None, edge_attr=edge_attr)
    dataset = dataset if directed else dataset.undirected()
    if x is None or not x.numel():
        target = dataset.edge_index[1]
        degree = target.bincount(minlength=dataset.num_nodes)[:, None]
        columns = [degree.log1p(), torch.ones(dataset.num_nodes, 1)]
        if dataset.edge_attr is not None:
            columns.append(sum_by(target, dataset.edge_attr, len(degree)) / degree.clamp(min=1))
        x = torch.cat(columns, 1)
    x = scaled("x", x)
    if is_bag_of_words(x):  # a document's length says little about its subject
        x = torch.nn.functional.normalize(x).to_sparse()
    return replace(dataset, x=x), scalings
