"""One graph or many as they were read: nodes, edges and their features, with no labels."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core import checks
from ..core.tensors import sparse
from ..distributed.partition import RowPartition
from ..distributed.ranks import Ranks
from ..errors import InputError
from ..graph.csr_builder import is_large
from ..graph.edges import edge_list
from ..graph.shard import Shard

if TYPE_CHECKING:
    from .database.questions import Questions
    from .tables.schema import Schema
    from .tables.table import Table


class Feature(NamedTuple):
    """One column of a matrix of features."""

    name: str  # of the table's column that it came from
    is_scaled: bool = False


class Codes(NamedTuple):
    """Columns with too many categories for a dense matrix, as each cell's category number."""

    values: Tensor  # [rows, columns] int64, with −1 for a gap or an unknown category
    sizes: list[int]  # how many categories each column has
    names: list[str]

    def one_hot(self) -> Tensor:
        """[rows, sum(sizes)], sparse."""
        rows, columns = (self.values >= 0).nonzero().T
        places = self.values[rows, columns] + torch.tensor([0, *self.sizes]).cumsum(0)[columns]
        return sparse(rows, places, torch.ones(len(rows)), (len(self.values), sum(self.sizes)))


@dataclass(frozen=True)
class Nodes:
    count: int
    x: Tensor | None = None  # [n, d], perhaps sparse, with NaN for gaps. Integers are categories
    ids: np.ndarray | None = None  # without them, a node is known by its row
    kinds: np.ndarray | None = None  # [n] names, such as "user" and "item"
    sides: Tensor | None = None  # [n]. Two sides that no edge joins get no new link either
    features: list[Feature] = field(default_factory=list)  # of x, if it came from a table
    texts: dict[str, Any] = field(default_factory=dict)  # each text column's filled cells, by row
    codes: Codes | None = None
    left_out: tuple[int, ...] = ()  # the columns of x that copy the label, and must not be used
    keys: Tensor | None = None  # [n]: if given, random draws go by these and not by the rows
    is_featureless: bool = False  # there were no features, and x was made from the degrees
    time: Tensor | None = None  # [n] float64, if each node sees only what was there by then
    is_early: Tensor | None = None  # [n]: with --time, the nodes that statistics may come from
    labels: Tensor | None = None  # [n, tasks] as `Labels.as_floats`: those that others may see

    @property
    def names(self) -> np.ndarray:
        """The ids, or else the row numbers."""
        return np.arange(self.count) if self.ids is None else self.ids


@dataclass(frozen=True)
class Edges:
    index: Tensor  # [2, E], int32 or int64. Nodes are numbered across all the graphs
    weight: Tensor | None = None
    attr: Tensor | None = None  # [E, e]. Integers are category codes
    time: Tensor | None = None  # [E] float64
    part: Tensor | None = None  # [E]: 0, 1 and 2 to train, validate and test, and −1 for none
    features: list[Feature] = field(default_factory=list)  # of attr, if it came from a table
    codes: Codes | None = None
    relations: dict[str, int] = field(default_factory=dict)  # each kind's 0/1 column in attr

    @staticmethod
    def none() -> "Edges":
        return Edges(torch.empty(2, 0, dtype=torch.int64))

    def at(self, rows: Tensor) -> "Edges":
        names = "weight", "attr", "time", "part"
        kept = {name: v[rows] for name in names if (v := getattr(self, name)) is not None}
        if self.codes is not None:
            kept["codes"] = self.codes._replace(values=self.codes.values[rows])
        return replace(self, index=self.index[:, rows], **kept)


@dataclass(frozen=True)
class GraphData:
    name: str
    nodes: Nodes
    edges: Edges
    ptr: Tensor | None = None  # where each graph's nodes start and stop, if there are many
    graph_ids: np.ndarray | None = None  # from a table
    schema: "Schema | None" = None  # how the tables were read
    # A shard replaces the edges. Then x and the edges' attr have a row for each of its nodes.
    shard: Shard | None = None
    questions: "Questions | None" = None  # if the nodes are questions to a database
    cells: "Table | None" = (
        None  # the labelled nodes' or edges' own table, if small, for the report
    )

    def __post_init__(self) -> None:
        if self.shard is not None:  # it was made from a graph that was checked
            return
        try:
            edge_list(self.edges.index, self.num_nodes, self.edges.weight, "source_to_target")
            of_nodes = "x", self.nodes.x, self.num_nodes
            for name, values, rows in of_nodes, ("edge_attr", self.edges.attr, self.num_edges):
                if values is not None:
                    checks.float_matrix(name, torch.empty(values.shape, device="meta"), rows, None)
                    checks.finite(name, values, may_have_gaps=True)
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name}: {error}") from error

    @property
    def num_nodes(self) -> int:
        return self.nodes.count

    @property
    def num_edges(self) -> int:
        return self.edges.index.shape[1] if self.shard is None else self.shard.num_edges

    @property
    def rows(self) -> int:
        """The number of nodes, or of graphs if there are many."""
        return self.num_nodes if self.ptr is None else len(self.ptr) - 1

    @property
    def row_ids(self) -> np.ndarray:
        if self.ptr is None:
            return self.nodes.names
        return np.arange(self.rows) if self.graph_ids is None else self.graph_ids

    @property
    def has_edges(self) -> bool:
        """On any rank. All the ranks must ask together."""
        return bool(self.partition.ranks.max(torch.tensor(self.num_edges)))

    @property
    def partition(self) -> RowPartition:
        """This rank's part of `rows`."""
        if self.shard is None:
            return RowPartition(0, self.rows)
        return RowPartition(self.shard.rows.start, self.shard.rows.stop, self.shard.ranks)

    def early(self, of_nodes: Tensor) -> Tensor:
        """The rows of the training period's nodes; or all, without --time."""
        return of_nodes if self.nodes.is_early is None else _where(of_nodes, self.nodes.is_early)

    def early_edges(self, of_edges: Tensor) -> Tensor:
        """As `early`. If that period has no edges, there is nothing else to go by but all."""
        if (is_early := self.nodes.is_early) is None:
            return of_edges
        is_kept = is_early[self.edges.index.long()].all(0)
        if self.nodes.time is not None and self.edges.time is not None:
            is_kept &= self.edges.time <= self.nodes.time[is_early].max()
        return of_edges[is_kept] if is_kept.any() else of_edges

    def sharding(self, ranks: Ranks) -> Ranks | None:
        """The ranks to hold it as shards, or None to keep its list of edges."""
        is_worth_it = ranks.world_size > 1 or is_large(self.num_edges)
        return ranks if self.ptr is None and is_worth_it else None

    def with_nodes(self, **changes: Any) -> "GraphData":
        return replace(self, nodes=replace(self.nodes, **changes))

    def with_edges(self, **changes: Any) -> "GraphData":
        return replace(self, edges=replace(self.edges, **changes))

    def only_edges(self, is_kept: Tensor) -> "GraphData":
        return replace(self, edges=self.edges.at(is_kept))


def _where(matrix: Tensor, is_kept: Tensor) -> Tensor:
    found = matrix.index_select(0, is_kept.nonzero()[:, 0].to(matrix.device))
    return found.coalesce() if found.is_sparse else found
