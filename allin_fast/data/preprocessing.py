"""Bringing a dataset's features to a common scale, with statistics that a saved model keeps."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core.memmap import blocks, spans
from ..core.storage import Tensors, section
from ..core.tensors import sum_by
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..graph.csr_builder import EdgeList
from ..graph.shard import Shard
from .dataset import Dataset

_SPARSE_DENSITY, _SPARSE_WIDTH = 0.1, 200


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
        peak = torch.stack([block.abs().amax(0) for block in blocks(x)]).amax(0).double()

        def mean_of(function: Callable[[Tensor], Tensor]) -> Tensor:
            """Over the rows, in units of the peak, so that no square overflows."""
            units = (block / peak.where(peak > 0, 1) for block in blocks(x))
            return torch.stack([function(unit) for unit in units]).sum(0) / len(x)

        mean, zeros, others = mean_of(_sums_and_counts)
        deviation = mean_of(lambda unit: unit.sub_(mean).square_().sum(0)).sqrt() * peak
        keeps_zeros = (others == 0) | (zeros > 0.5) | (deviation == 0)
        size = peak.where(keeps_zeros, deviation)
        shift, gain = mean * peak * ~keeps_zeros, size.where(size > 0, 1).reciprocal()
        return Scaling(torch.empty(2, 0, dtype=torch.int64), shift, gain)

    def apply(self, x: Tensor) -> Tensor:
        column, code = self.categories
        out = torch.empty(len(x), len(self.gain))
        for rows in spans(*out.shape):
            block = x[rows][:, column] == code if len(code) else x[rows]
            out[rows] = (block.double() - self.shift).mul_(self.gain)
        return out


def _sums_and_counts(unit: Tensor) -> Tensor:
    """Each column's sum, its zeros, and its values other than 0 and 1."""
    is_zero = unit == 0
    return torch.stack([unit.sum(0), is_zero.sum(0), (~is_zero & (unit != 1)).sum(0)])


def is_bag_of_words(x: Tensor, ranks: Ranks = ALONE) -> bool:
    if x.shape[1] < _SPARSE_WIDTH:
        return False
    filled, cells = ranks.sum(torch.tensor([x.count_nonzero(), x.numel()])).tolist()
    return filled < _SPARSE_DENSITY * cells


@dataclass
class Preprocessor:
    """Cleans edges and scales features. The first dataset sets the statistics for later ones.

    Nodes without features get their log-degree, a constant, and the mean of their edges' features.
    """

    directed: bool = False
    with_features: bool = True
    columns: dict[str, int] = field(default_factory=dict)  # as read; 0 if there were none
    is_sparse: bool | None = None
    scalings: dict[str, Scaling] = field(default_factory=dict)
    schema: dict[str, Any] | None = None  # if the first dataset came from tables

    def __call__(self, dataset: Dataset, shard_for: Ranks | None = None) -> Dataset:
        """With `shard_for`, the result holds this rank's rows of one graph, as a `Shard`."""
        self.schema = self.schema if self.columns else dataset.schema
        if (self.schema is None) != (dataset.schema is None):
            kind = "tables" if self.schema else "arrays"
            raise InputError(
                f"the model was fitted on {kind}, so {dataset.name} must be {kind} too"
            )
        x, edge_attr = (self._checked(dataset, name) for name in ("x", "edge_attr"))
        if shard_for is None:
            dataset = self._cleaned(dataset, edge_attr)
        else:
            dataset = self._sharded(dataset, edge_attr, shard_for)
        ranks = shard_for or ALONE
        x = ranks.all_gather(_from_edges(dataset)) if x is None else x
        x = self._scaling("x", x).apply(x if shard_for is None else x[dataset.partition.span])
        if self.is_sparse is None:
            self.is_sparse = is_bag_of_words(x, ranks)
        if self.is_sparse:  # a document's length says little about its subject
            x = torch.nn.functional.normalize(x, out=x).to_sparse()
        return replace(dataset, x=x)

    def _cleaned(self, dataset: Dataset, edge_attr: Tensor | None) -> Dataset:
        if edge_attr is not None:
            edge_attr = self._scaling("edge_attr", edge_attr).apply(edge_attr)
        dataset = replace(
            dataset, x=None, edge_attr=edge_attr, edge_index=dataset.edge_index.long()
        )
        return dataset if self.directed else dataset.undirected()

    def _sharded(self, dataset: Dataset, edge_attr: Tensor | None, ranks: Ranks) -> Dataset:
        edges = EdgeList(dataset.edge_index, dataset.num_nodes, dataset.edge_weight)
        if (values := edge_attr) is not None:
            scaling = self._scaling("edge_attr", values)
            edges = edges._replace(features=lambda numbers: scaling.apply(values[numbers]))
        return dataset.as_shard(Shard(edges, self.directed, ranks))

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

    def _scaling(self, name: str, values: Tensor) -> Scaling:
        if name not in self.scalings:
            self.scalings[name] = Scaling.fit(values)
        return self.scalings[name]

    def stored(self) -> tuple[dict[str, Any], Tensors]:
        header = {name: value for name, value in vars(self).items() if name != "scalings"}
        tensors = {
            f"{name}.{part}": value
            for name, scaling in self.scalings.items()
            for part, value in scaling._asdict().items()
        }
        return header, tensors

    @staticmethod
    def restored(header: dict[str, Any], tensors: Tensors) -> "Preprocessor":
        names = {key.split(".")[0] for key in tensors}
        return Preprocessor(
            **header, scalings={name: Scaling(**section(tensors, name)) for name in names}
        )


def _from_edges(dataset: Dataset) -> Tensor:
    """The features of nodes that have none."""
    means, target = dataset.edge_attr, dataset.edge_index[1]
    if dataset.shard is not None:
        degree = dataset.shard.degrees[:, None]
    else:
        degree = target.bincount(minlength=dataset.num_nodes)[:, None]
        means = None if means is None else sum_by(target, means, len(degree)) / degree.clamp(min=1)
    columns = [degree.log1p(), torch.ones(len(degree), 1)]
    return torch.cat(columns if means is None else [*columns, means], 1)
