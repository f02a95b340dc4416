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
from ...errors import as_input_error
from ...graph.shard import Shard
from ...nn.chunked.shared import forward_chunks
from ...nn.encoder import Encoder
from ...ops.sparse import SparseMatrix, product, transposed_product
from ...pipeline.encoding import graph_of, on_host, pooled, prepare
from ...pipeline.hardware import Hardware

Unit = Literal["rows", "columns", "whole"]
# Wider features are cut to so many leading components. For nodes: in all groups, and in three more
# where there are labels enough. Then for graphs, and for the encoder.
RANK, WIDE_RANK, GRAPH_RANK, ENCODER_RANK = 256, 1024, 256, 128
# Of the groups. Those of version 1 are all at WIDE_RANK, and have fewer of labels.
VERSION = 2
CHUNKED_NODES = 50_000  # beyond so many, the encoder's signals would outweigh all the groups


@dataclass
class FeatureExtractor:
    encoder: Encoder | None
    seed: int
    is_directed: bool
    statistics: Tensors = field(default_factory=dict)  # on the host
    rank: int = WIDE_RANK  # the most that `features` will be asked for
    backend: str = "cpu"  # on the host
    version: int = 1
    hardware: Hardware | None = None  # for a whole graph's nodes. All else stays on the host

    def placed(self, dataset: Dataset) -> Dataset:
        if self.hardware is None or self.hardware.device.type != "cuda":
            return dataset  # other devices lack the heads' linear algebra
        if dataset.level != "node" or dataset.shard is not None:
            return dataset
        names = "x", "edge_index", "edge_weight", "edge_attr"
        given = {name: each for name in names if (each := getattr(dataset, name)) is not None}
        return replace(dataset, **{n: each.to(self.hardware.device) for n, each in given.items()})

    def backend_for(self, rows: Tensor) -> str:
        return self.backend if rows.is_cpu or self.hardware is None else self.hardware.backend

    def features(self, dataset: Dataset, rank: int) -> Tensor:
        x = dataset.x
        assert x is not None
        if x.shape[1] <= rank:
            return dense(x)
        matrix, backend = SparseMatrix.from_tensor(x) if x.is_sparse else x, self.backend_for(x)
        if "components" not in self.statistics:
            ranks = self.rank, ENCODER_RANK, RANK if self.version > 1 else rank
            count = max(each for each in ranks if each < x.shape[1])
            start = torch.randn(
                x.shape[1], count, generator=torch.Generator().manual_seed(self.seed)
            )
            found = _components(matrix, start.to(x.device), dataset.partition.ranks, backend)
            self.statistics["components"] = found.cpu()
        return product(matrix, self.statistics["components"][:, :rank].to(x.device), backend)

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
            return (h if part.ptr is None else pooled(h, operators)).to(part.edge_index.device)

        is_large = dataset.ptr is None and dataset.num_nodes > CHUNKED_NODES
        if dataset.shard is not None or (is_large and encoder.projection_seed.is_cpu):
            assert dataset.x is not None
            with as_input_error():
                graph = graph_of(dataset, torch.device("cpu"))
            operators = on_host(encoder).prepare(dataset.x, graph, edge_attr=dataset.edge_attr)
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
            self.statistics[f"{name}.mean"] = mean.cpu()
            self.statistics[f"{name}.gain"] = (variance + 1e-6).rsqrt().cpu()
        mean, gain = (
            self.statistics[f"{name}.{part}"].to(group.device) for part in ("mean", "gain")
        )

        def scaled(rows: Tensor) -> Tensor:
            rows = (rows - mean).mul_(gain)
            return rows.div_(rows.norm(dim=1, keepdim=True) + 1e-2) if unit == "rows" else rows

        return scaled(group) if shard is None else memmap.spilled(map(scaled, memmap.blocks(group)))


def _variance_and_mean(group: Tensor, shard: Shard | None) -> tuple[Tensor, Tensor]:
    def mean_of(function: Callable[[Tensor], Tensor]) -> Tensor:
        sums = torch.stack([function(block).sum(0) for block in memmap.blocks(group)])
        if shard is None:
            return sums.sum(0) / len(group)
        return (shard.ranks.sum(sums.double().sum(0)) / shard.total_nodes).float()

    mean = mean_of(lambda block: block)
    return mean_of(lambda block: (block - mean).square_()), mean


def _components(x: Tensor | SparseMatrix, basis: Tensor, ranks: Ranks, backend: str) -> Tensor:
    """About the leading right singular vectors, [d, rank], by subspace iteration from `basis`."""

    def squared(basis: Tensor) -> Tensor:
        return ranks.sum(transposed_product(x, product(x, basis, backend), backend))

    for _ in range(3):
        basis = torch.linalg.qr(squared(basis)).Q
    return basis @ torch.linalg.eigh(basis.T @ squared(basis)).eigenvectors.flip(1)
