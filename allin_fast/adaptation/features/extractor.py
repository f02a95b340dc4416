"""Feature groups: the matrices that heads see, with a row for each node or graph.

The first graph sets an extractor's statistics, and later ones reuse them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ...core import memmap
from ...core.progress import progress
from ...core.storage import Tensors
from ...core.tensors import dense
from ...data.collection import GraphCollection
from ...data.graph_data import Edges, GraphData
from ...data.tables.ids import order_keys
from ...distributed.ranks import Ranks
from ...errors import as_input_error
from ...graph.shard import Shard
from ...nn.chunked.shared import forward_chunks
from ...nn.encoder import Encoder
from ...ops.sparse import SparseMatrix, product, transposed_product
from ...pipeline.encoding import graph_of, on_host, pooled, prepare
from ...pipeline.hardware import Hardware

Unit = Literal["rows", "columns", "whole"]
# Wide features are cut to their leading components. Nodes keep RANK of them in most groups, and
# WIDE_RANK in three more groups if there are labels enough.
RANK, WIDE_RANK, GRAPH_RANK, ENCODER_RANK = 256, 1024, 256, 128
CHUNKED_NODES = 50_000  # beyond so many, the encoder's signals would outweigh all the groups
_MOST_COMPONENT_CELLS = 12_000 * WIDE_RANK  # a model holds them, and finding them takes five copies


def wide_rank_for(columns: int, labels: int) -> int:
    return (
        max(RANK, min(WIDE_RANK, _MOST_COMPONENT_CELLS // columns)) if labels >= WIDE_RANK else RANK
    )


class GroupSettings(NamedTuple):
    """A model stores these, so a new default here changes no saved model."""

    rank: int = RANK
    wide_rank: int = RANK
    diffusions: Sequence[int] = (2, 4, 16)  # the steps of diffusion at which features are taken
    # Labels spread on from each of these ranges to the next. 0 stands for a mean over neighbours.
    label_steps: Sequence[int] = (0, 0, 4, 10)
    shares: int = 2  # for so many of those ranges, the share of labelled nodes is a feature too
    goes_by_ids: bool = True  # random draws follow the nodes' ids, whatever the order of the rows


# Every embedding that is made without a fitted model is in the space that these settings give.
FOR_EMBEDDINGS = GroupSettings(WIDE_RANK, WIDE_RANK, goes_by_ids=False)


@dataclass
class FeatureExtractor:
    encoder: Encoder | None
    seed: int
    is_directed: bool
    settings: GroupSettings
    statistics: Tensors = field(default_factory=dict)  # on the host
    backend: str = "cpu"  # on the host
    hardware: Hardware | None = None  # for a whole graph's nodes. All else stays on the host
    early: Tensor | None = None  # with --time: which rows of the first graph set the statistics

    def keyed(self, graph: GraphData) -> GraphData:
        if graph.nodes.ids is None or graph.ptr is not None or not self.settings.goes_by_ids:
            return graph
        return graph.with_nodes(keys=order_keys(graph.nodes.ids))

    def placed(self, graph: GraphData) -> GraphData:
        if self.hardware is None or (device := self.hardware.device).type != "cuda":
            return graph  # other devices lack the heads' linear algebra
        if graph.ptr is not None or graph.shard is not None:
            return graph
        edges: dict[str, Any] = vars(graph.edges)
        edges = {n: v.to(device) if isinstance(v, Tensor) else v for n, v in edges.items()}
        assert graph.nodes.x is not None
        nodes = replace(graph.nodes, x=graph.nodes.x.to(device))
        return replace(graph, nodes=nodes, edges=Edges(**edges))

    def backend_for(self, rows: Tensor) -> str:
        return self.backend if rows.is_cpu or self.hardware is None else self.hardware.backend

    def features(self, graph: GraphData, rank: int) -> Tensor:
        x = graph.nodes.x
        assert x is not None
        if x.shape[1] <= rank:
            return dense(x)
        matrix, backend = _as_matrix(x), self.backend_for(x)
        if "components" not in self.statistics:
            ranks = self.settings.wide_rank, self.settings.rank, ENCODER_RANK
            count = max(each for each in ranks if each < x.shape[1])
            start = torch.randn(
                x.shape[1], count, generator=torch.Generator().manual_seed(self.seed)
            )
            early = matrix if graph.nodes.is_early is None else _as_matrix(graph.early(x))
            found = _components(early, start.to(x.device), graph.partition.ranks, backend)
            self.statistics["components"] = found.cpu()
        return product(matrix, self.statistics["components"][:, :rank].to(x.device), backend)

    def for_encoder(self, graph: GraphData) -> GraphData:
        """A random projection of wide features loses more than their trailing components hold."""
        return graph.with_nodes(x=self.features(graph, ENCODER_RANK))

    def encoded(self, graph: GraphData) -> Tensor:
        """The encoder's output for each node, or pooled for each graph."""
        encoder, graph = self.encoder, self.for_encoder(graph)
        assert encoder is not None

        def encode(part: GraphData) -> Tensor:
            operators = prepare(encoder, part)
            h = encoder(operators.x, operators)
            return (h if part.ptr is None else pooled(h, operators)).to(part.edges.index.device)

        is_large = graph.ptr is None and graph.num_nodes > CHUNKED_NODES
        if graph.shard is not None or (is_large and encoder.projection_seed.is_cpu):
            assert graph.nodes.x is not None
            with as_input_error():
                whole = graph_of(graph, torch.device("cpu"))
            operators = on_host(encoder).prepare(graph.nodes.x, whole, edge_attr=graph.edges.attr)
            in_files = [memmap.spilled(memmap.blocks(each)) for each in operators.factors]
            operators = operators.with_factors(in_files)
            return memmap.spilled(progress(forward_chunks(encoder, operators), "encoding", "chunk"))
        if graph.ptr is None:
            return encode(graph)
        chunks = progress(GraphCollection(graph).chunks(), "encoding", "chunk")
        return torch.cat([encode(chunk) for chunk in chunks])

    def normalised(
        self, name: str, group: Tensor, unit: Unit, shard: Shard | None = None
    ) -> Tensor:
        """Centred, with rows of length 1: each exactly, or on average, column by column or not.

        For a shard's rows, the result is in a file.
        """
        if f"{name}.mean" not in self.statistics:
            given = (group, shard) if self.early is None else (group[self.early], None)
            variance, mean = _variance_and_mean(*given)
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


def _as_matrix(x: Tensor) -> Tensor | SparseMatrix:
    return SparseMatrix.from_tensor(x) if x.is_sparse else x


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

    for _ in progress(range(3), "finding components", "pass"):
        basis = torch.linalg.qr(squared(basis)).Q
    return basis @ torch.linalg.eigh(basis.T @ squared(basis)).eigenvectors.flip(1)
