"""Feature groups: the matrices that heads see, with a row for each node, graph or pair.

The first dataset sets an extractor's statistics, and later ones reuse them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor

from ...core import memmap
from ...core.storage import Tensors
from ...core.tensors import dense
from ...data.collection import GraphCollection
from ...data.dataset import Dataset
from ...distributed.ranks import Ranks
from ...graph.shard import Shard
from ...nn.chunked.shared import forward_chunks
from ...nn.encoder import Encoder
from ...ops.sparse import SparseMatrix
from ...pipeline.encoding import on_host, pooled, prepare

Unit = Literal["rows", "columns", "whole"]
# Wider features are cut to so many leading components, for nodes, graphs and the encoder.
RANK, GRAPH_RANK, ENCODER_RANK = 1024, 256, 128


@dataclass
class FeatureExtractor:
    encoder: Encoder | None
    seed: int
    is_directed: bool
    statistics: Tensors = field(default_factory=dict)
    rank: int = ENCODER_RANK  # the most that `features` will be asked for
    backend: str = "cpu"  # for all but the encoder, on the CPU

    def features(self, dataset: Dataset, rank: int) -> Tensor:
        x = dataset.x
        assert x is not None
        if x.shape[1] <= rank:
            return dense(x)
        if "components" not in self.statistics:
            count = max(each for each in (RANK, self.rank, ENCODER_RANK) if each < x.shape[1])
            ranks = dataset.partition.ranks
            self.statistics["components"] = _components(x, count, self.seed, ranks, self.backend)
        components = self.statistics["components"][:, :rank]
        return (
            SparseMatrix.from_tensor(x).times(components, self.backend)
            if x.is_sparse
            else x @ components
        )

    def for_encoder(self, dataset: Dataset) -> Dataset:
        """A random projection of wide features loses more than their trailing components hold."""
        return replace(dataset, x=self.features(dataset, ENCODER_RANK))

    def encoded(self, dataset: Dataset) -> Tensor:
        """The encoder's output for each node, or pooled for each graph."""
        encoder, dataset = self.encoder, self.for_encoder(dataset)
        assert encoder is not None

        def encode(part: Dataset) -> Tensor:
            operators = prepare(encoder, part)
            h = encoder(operators.x, operators)
            return (h if part.ptr is None else pooled(h, operators)).cpu()

        if dataset.shard is not None and dataset.x is not None:
            operators = on_host(encoder).prepare(
                dataset.x, dataset.shard, edge_attr=dataset.edge_attr
            )
            in_files = [memmap.spilled(memmap.blocks(each)) for each in operators.factors]
            operators = operators.with_factors(in_files)
            return memmap.spilled(forward_chunks(encoder, operators))
        if dataset.ptr is None:
            return encode(dataset)
        return torch.cat([encode(chunk) for chunk in GraphCollection(dataset).chunks()])

    def normalised(
        self, name: str, group: Tensor, unit: Unit, shard: Shard | None = None
    ) -> Tensor:
        """Centred, with rows of length 1: each exactly, or on average, column by column or not.

        For a shard's rows, the result is in a file.
        """
        if f"{name}.mean" not in self.statistics:
            variance, mean = _variance_and_mean(group, shard)
            variance = variance * len(mean) if unit == "columns" else variance.sum()
            self.statistics[f"{name}.mean"] = mean
            self.statistics[f"{name}.gain"] = (variance + 1e-6).rsqrt()

        def scaled(rows: Tensor) -> Tensor:
            rows = rows - self.statistics[f"{name}.mean"]
            rows *= self.statistics[f"{name}.gain"]
            return rows.div_(rows.norm(dim=1, keepdim=True) + 1e-2) if unit == "rows" else rows

        return scaled(group) if shard is None else memmap.spilled(map(scaled, memmap.blocks(group)))


def _variance_and_mean(group: Tensor, shard: Shard | None) -> tuple[Tensor, Tensor]:
    if shard is None:
        return torch.var_mean(group, 0, correction=0)

    def mean_of(function: Callable[[Tensor], Tensor]) -> Tensor:
        sums = torch.stack([function(block).sum(0) for block in memmap.blocks(group)])
        return (shard.ranks.sum(sums.double().sum(0)) / shard.total_nodes).float()

    mean = mean_of(lambda block: block)
    return mean_of(lambda block: (block - mean).square_()), mean


def _components(x: Tensor, rank: int, seed: int, ranks: Ranks, backend: str) -> Tensor:
    """About the leading right singular vectors, [d, rank], by subspace iteration."""
    matrix = SparseMatrix.from_tensor(x) if x.is_sparse else None

    def squared(basis: Tensor) -> Tensor:
        if matrix is None:
            return ranks.sum(x.T @ (x @ basis))
        return ranks.sum(matrix.T.times(matrix.times(basis, backend), backend))

    basis = torch.randn(x.shape[1], rank, generator=torch.Generator().manual_seed(seed))
    for _ in range(3):
        basis = torch.linalg.qr(squared(basis)).Q
    return basis @ torch.linalg.eigh(basis.T @ squared(basis)).eigenvectors.flip(1)
