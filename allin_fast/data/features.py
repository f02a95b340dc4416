"""Bringing a dataset's features to a common scale, with statistics that a saved model keeps."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..sparse import sum_by
from ..storage import Tensors, group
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


@dataclass
class Inputs:
    """Cleans edges and scales features. The first dataset sets the statistics for later ones.

    Nodes without features get their log-degree, a constant, and the mean of their edges' features.
    """

    directed: bool = False
    with_features: bool = True
    columns: dict[str, int] = field(default_factory=dict)  # as read; 0 if there were none
    is_sparse: bool | None = None
    scalings: dict[str, Scaling] = field(default_factory=dict)
    schema: dict[str, Any] | None = None  # if the first dataset came from tables

    def __call__(self, dataset: Dataset) -> Dataset:
        self.schema = self.schema if self.columns else dataset.schema
        if (self.schema is None) != (dataset.schema is None):
            kind = "tables" if self.schema else "arrays"
            raise InputError(
                f"the model was fitted on {kind}, so {dataset.name} must be {kind} too"
            )
        x, edge_attr = (self._checked(dataset, name) for name in ("x", "edge_attr"))
        edge_attr = None if edge_attr is None else self._scaled("edge_attr", edge_attr)
        dataset = replace(dataset, x=None, edge_attr=edge_attr)
        dataset = dataset if self.directed else dataset.undirected()
        if x is None:
            target = dataset.edge_index[1]
            degree = target.bincount(minlength=dataset.num_nodes)[:, None]
            columns = [degree.log1p(), torch.ones(dataset.num_nodes, 1)]
            if dataset.edge_attr is not None:
                columns.append(sum_by(target, dataset.edge_attr, len(degree)) / degree.clamp(min=1))
            x = torch.cat(columns, 1)
        x = self._scaled("x", x)
        if self.is_sparse is None:
            self.is_sparse = is_bag_of_words(x)
        if self.is_sparse:  # a document's length says little about its subject
            x = torch.nn.functional.normalize(x, out=x).to_sparse()
        return replace(dataset, x=x)

    def _checked(self, dataset: Dataset, name: str) -> Tensor | None:
        if not dataset.num_nodes:
            raise InputError(f"{dataset.name} has no nodes")
        values = getattr(dataset, name) if self.with_features else None
        width = 0 if values is None else values.shape[1]
        if name == "edge_attr" and not dataset.edge_index.numel():
            width = self.columns.get(name, 0)
            values = torch.zeros(0, width)
        if self.columns.setdefault(name, width) != width:
            raise InputError(
                f"{dataset.name} has {width} columns in {name}, but the model was fitted on "
                f"{self.columns[name]}"
            )
        return values if width else None

    def _scaled(self, name: str, values: Tensor) -> Tensor:
        if name not in self.scalings:
            self.scalings[name] = Scaling.fit(values)
        return self.scalings[name].apply(values)

    def stored(self) -> tuple[dict[str, Any], Tensors]:
        header = {name: value for name, value in vars(self).items() if name != "scalings"}
        tensors = {
            f"{name}.{part}": value
            for name, scaling in self.scalings.items()
            for part, value in scaling._asdict().items()
        }
        return header, tensors

    @staticmethod
    def restored(header: dict[str, Any], tensors: Tensors) -> "Inputs":
        names = {key.split(".")[0] for key in tensors}
        return Inputs(**header, scalings={name: Scaling(**group(tensors, name)) for name in names})
