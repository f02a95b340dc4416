"""What every reader returns: one graph or many, with labels and splits."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core import checks
from ..distributed.partition import RowPartition
from ..distributed.ranks import Ranks
from ..errors import InputError
from ..graph.csr_builder import is_large
from ..graph.edges import edge_list, undirected
from ..graph.shard import Shard

# "classes": y is [N] int64, with −1 for unlabelled.
# "binary" (0 or 1) and "regression": y is [N, tasks] float, with NaN for unlabelled.
TaskName = Literal["classes", "binary", "regression"]
_MOST_LABEL = 1e100


class Split(NamedTuple):
    """Row numbers of nodes, of graphs or of pairs."""

    train: Tensor
    valid: Tensor
    test: Tensor


class Feature(NamedTuple):
    """One column of x or of edge_attr."""

    name: str  # of the table's column that it came from
    is_scaled: bool = False


class History(NamedTuple):
    """What labelled edges tell of other edges, and never of themselves."""

    labels: Tensor  # [E] float64: a class's number or a value, with NaN for unlabelled
    columns: Tensor  # [E, h], which are known only once the label is
    num_edges: int  # any edges after so many are only asked about, and are no one's history
    row_numbers: Tensor  # of the dataset's rows, in their table


@dataclass(frozen=True)
class Dataset:
    name: str
    num_nodes: int
    edge_index: Tensor  # int32 or int64; ids count across all the graphs
    y: Tensor
    task: TaskName
    metric: str  # in OGB's spelling
    x: Tensor | None = None  # integers are category codes
    edge_attr: Tensor | None = None  # likewise
    edge_weight: Tensor | None = None
    ptr: Tensor | None = None  # the nodes of each graph, if labels belong to graphs
    splits: list[Split] = field(default_factory=list)
    folds: int = 0  # cross-validate instead
    is_ogb: bool = False  # and scored by its evaluator
    pairs: Tensor | None = None  # [2, P], if labels belong to these: links or not, or edges
    ids: np.ndarray | None = None  # of the nodes or graphs, from a table
    schema: dict[str, Any] | None = None  # how that table was read
    features: dict[str, list[Feature]] = field(default_factory=dict)  # for "x" and "edge_attr"
    kinds: np.ndarray | None = None  # of the nodes
    relations: dict[str, int] = field(default_factory=dict)  # each kind of edge's 0/1 in edge_attr
    texts: dict[str, Any] = field(default_factory=dict)  # the nodes' filled cells of text, by row
    edge_time: Tensor | None = None  # [E] float64
    edge_part: Tensor | None = None  # [E]: 0, 1 and 2 to train, validate and test; −1 for none
    sides: Tensor | None = None  # [n]: links are sought only between sides that have some
    history: History | None = None  # if labels belong to edges, the last of which are `pairs`
    # If given, it replaces the edges, and x and edge_attr have a row for each of its nodes.
    shard: Shard | None = None
    is_featureless: bool = False  # there were no features, and x was made from the degrees

    def __post_init__(self) -> None:
        if self.shard is not None:  # made from a dataset that was checked
            return
        try:
            edge_list(self.edge_index, self.num_nodes, self.edge_weight, "source_to_target")
            if self.pairs is not None:
                edge_list(self.pairs, self.num_nodes, None, "source_to_target")
            edges = self.edge_index.shape[1]
            for name, rows in ("x", self.num_nodes), ("edge_attr", edges):
                if (features := getattr(self, name)) is not None:
                    checks.float_matrix(
                        name, torch.empty(features.shape, device="meta"), rows, None
                    )
                    checks.finite(name, features)
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name}: {error}") from error
        rows, unit = self.rows, f"{self.level}s"
        if len(self.y) != rows:
            raise InputError(f"{self.name}: there are {len(self.y)} labels for {rows} {unit}")
        if self.y.isinf().any():
            raise InputError(f"{self.name}: y has infinite values; NaN means unlabelled")
        if self.task == "regression" and (is_huge := self.y.double().abs() > _MOST_LABEL).any():
            raise InputError(
                f"{self.name}: the label {self.y[is_huge][0]:g} is too large to square"
            )
        if self.task == "classes" and (self.y < -1).any():
            raise InputError(f"{self.name}: y has the class {self.y.min()}; -1 means unlabelled")
        for split in self.splits:
            listed = torch.cat(split)
            if len(listed) and (listed.min() < 0 or listed.max() >= rows):
                raise InputError(f"{self.name}: a split has ids out of range for {rows} {unit}")
            if repeats := len(listed) - len(listed.unique()):
                raise InputError(f"{self.name}: {repeats} {unit} are in two parts of one split")

    @property
    def level(self) -> str:
        if self.pairs is not None:
            return "link" if self.history is None else "edge"
        return "node" if self.ptr is None else "graph"

    @property
    def rows(self) -> int:
        if self.pairs is not None:
            return self.pairs.shape[1]
        return self.num_nodes if self.ptr is None else len(self.ptr) - 1

    @property
    def num_edges(self) -> int:
        return self.edge_index.shape[1] if self.shard is None else self.shard.num_edges

    @property
    def has_edges(self) -> bool:
        """On any rank."""
        return bool(self.partition.ranks.max(torch.tensor(self.num_edges)))

    @property
    def partition(self) -> RowPartition:
        """This rank's share of `rows`."""
        if self.shard is None:
            return RowPartition(0, self.rows)
        return RowPartition(self.shard.rows.start, self.shard.rows.stop, self.shard.ranks)

    def as_shard(self, shard: Shard) -> "Dataset":
        """Without x, whose rows are now the shard's. An empty edge_weight says that it has them."""
        return replace(
            self,
            shard=shard,
            x=None,
            edge_index=torch.empty(2, 0, dtype=torch.int64),
            edge_weight=None if self.edge_weight is None else torch.empty(0),
            edge_attr=shard.feature_means,
        )

    def sharing(self, ranks: Ranks) -> Ranks | None:
        """The ranks to hold it as shards, or None to keep its list of edges."""
        is_worth_it = ranks.world_size > 1 or is_large(self.num_edges)
        return ranks if self.level == "node" and is_worth_it else None

    @property
    def row_ids(self) -> np.ndarray:
        return np.arange(self.rows) if self.ids is None else self.ids

    @property
    def is_labelled(self) -> Tensor:
        return self.y >= 0 if self.task == "classes" else ~self.y.isnan().all(1)

    @property
    def labelled_kinds(self) -> list[str] | None:
        """The kinds of node that get predictions. None stands for all the rows."""
        if self.kinds is None or self.level != "node" or not self.is_labelled.any():
            return None
        return sorted(set(self.kinds[self.is_labelled.numpy()]))

    def is_of(self, kinds: list[str] | None) -> np.ndarray:
        """For each row."""
        if kinds is None or self.kinds is None or self.level != "node":
            return np.ones(self.rows, bool)
        return np.isin(self.kinds, kinds)

    def unlabelled(self, **changes: Any) -> "Dataset":
        """With these changes, which may alter the number of rows, and without labels or splits."""
        draft = copy.copy(self)
        vars(draft).update(changes)
        y = torch.full((draft.rows,), -1)
        return replace(draft, y=y, task="classes", splits=[], folds=0, is_ogb=False)

    def with_edges(self, is_kept: Tensor) -> "Dataset":
        """Only those edges, and what belongs to them."""
        names = "edge_weight", "edge_attr", "edge_time", "edge_part"
        kept = {name: v[is_kept] for name in names if (v := getattr(self, name)) is not None}
        return replace(self, edge_index=self.edge_index[:, is_kept], **kept)

    def undirected(self) -> "Dataset":
        """Edge features must be numbers by now, since they are averaged."""
        edges = undirected(self.edge_index, self.num_nodes, self.edge_weight, self.edge_attr)
        return replace(self, edge_index=edges[0], edge_weight=edges[1], edge_attr=edges[2])
