"""From a dataset as read to a model's input, with statistics that a saved model keeps."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from ..core.storage import Tensors, section
from ..core.tensors import sum_by
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..graph.csr_builder import EdgeList
from ..graph.shard import Shard
from .dataset import Dataset
from .leaks import notice_copies_of_the_label
from .relations import with_relation_means
from .scaling import Scaling, usual_range, widened
from .words import WordWeights

_SPARSE_DENSITY, _SPARSE_WIDTH = 0.1, 200
_MOST_WEIGHT = 1e30  # sums of them must fit float32
log = logging.getLogger(__name__)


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
    with_edges: bool = True
    columns: dict[str, int] = field(default_factory=dict)  # as read; 0 if there were none
    is_sparse: bool | None = None
    scalings: dict[str, Scaling] = field(default_factory=dict)
    schema: dict[str, Any] | None = None  # if the first dataset came from tables
    most_weight: float | None = None
    relations: list[str] | None = None
    labelled_kinds: list[str] | None = None  # of node, if there are kinds
    weighs_words: bool = False  # by TF-IDF, if the first dataset is a bag of them
    words: WordWeights | None = None

    def __call__(self, dataset: Dataset, shard_for: Ranks | None = None) -> Dataset:
        """With `shard_for`, the result holds this rank's rows of one graph, as a `Shard`."""
        if not self.with_edges:
            no_edges = torch.empty(2, 0, dtype=torch.int64)
            dataset = replace(
                dataset, edge_index=no_edges, edge_attr=None, edge_weight=None, relations={}
            )
        if not self.columns:
            self.schema, self.labelled_kinds = dataset.schema, dataset.labelled_kinds
            self.relations = list(dataset.relations)
        self._require_alike(dataset)
        x, edge_attr = (self._checked(dataset, name) for name in ("x", "edge_attr"))
        is_featureless = x is None and edge_attr is None
        dataset = as_read = self._with_capped_weights(dataset)
        if shard_for is None:
            dataset = self._cleaned(dataset, edge_attr)
        else:
            dataset = self._sharded(dataset, edge_attr, shard_for)
        ranks, own = (
            shard_for or ALONE,
            slice(None) if shard_for is None else dataset.partition.span,
        )
        x = ranks.all_gather(_from_edges(dataset)) if x is None else x
        scaling = self._scaling("x", x, as_read)
        if as_read.relations:
            x = with_relation_means(scaling.apply(x), as_read, self.directed)[own]
        else:
            x = scaling.apply(x[own])
        if self.is_sparse is None:
            self.is_sparse = is_bag_of_words(x, ranks)
        if self.is_sparse and self.weighs_words:
            x = x.to_sparse()
            self.words = self.words or WordWeights.fit(x, ranks)
            x = self.words.apply(x)
        elif self.is_sparse:  # a document's length says little about its subject
            x = torch.nn.functional.normalize(x, out=x).to_sparse()
        return replace(dataset, x=x, is_featureless=is_featureless)

    def _require_alike(self, dataset: Dataset) -> None:
        if (self.schema is None) != (dataset.schema is None):
            kind = "tables" if self.schema else "arrays"
            raise InputError(
                f"the model was fitted on {kind}, so {dataset.name} must be {kind} too"
            )
        if (found := list(dataset.relations)) != (self.relations or []):
            raise InputError(
                f"{dataset.name} has the kinds of edge {found}, but the model was fitted on "
                f"{self.relations}"
            )

    def _with_capped_weights(self, dataset: Dataset) -> Dataset:
        if dataset.edge_weight is None or not dataset.edge_weight.numel():
            return dataset
        sizes = dataset.edge_weight.abs().reshape(-1, 1)
        if "x" not in self.scalings:  # the first dataset
            high = usual_range(sizes)[1]
            if not float(high) < _MOST_WEIGHT:
                raise InputError(f"{dataset.name}: the edge weight {float(high):g} is too large")
            self.most_weight = float(widened(high * 0, high)[1])
        if (most := self.most_weight) is None or not (count := int((sizes > most).sum())):
            return dataset
        log.warning("Edge weights far above the usual ones are capped: %d.", count)
        return replace(dataset, edge_weight=dataset.edge_weight.clamp(-most, most))

    def _cleaned(self, dataset: Dataset, edge_attr: Tensor | None) -> Dataset:
        if edge_attr is not None:
            edge_attr = self._scaling("edge_attr", edge_attr, dataset).apply(edge_attr)
        dataset = replace(
            dataset, x=None, edge_attr=edge_attr, edge_index=dataset.edge_index.long()
        )
        return dataset if self.directed else dataset.undirected()

    def _sharded(self, dataset: Dataset, edge_attr: Tensor | None, ranks: Ranks) -> Dataset:
        edges = EdgeList(dataset.edge_index, dataset.num_nodes, dataset.edge_weight)
        if (values := edge_attr) is not None:
            scaling = self._scaling("edge_attr", values, dataset)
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

    def _scaling(self, name: str, values: Tensor, dataset: Dataset) -> Scaling:
        is_given = bool(self.columns[name])  # else we made them from the edges
        features = dataset.features.get(name, []) if is_given else []
        names = [repr(each.name) for each in features]
        names = names or [f"{name}[:, {i}]" for i in range(values.shape[1])]
        if name not in self.scalings:
            self.scalings[name] = Scaling.fit(values, features)
            if name == "x" and is_given and self.with_edges:
                notice_copies_of_the_label(dataset, names)
        if is_given:
            self.scalings[name].notice(values, names)
        return self.scalings[name]

    def stored(self) -> tuple[dict[str, Any], Tensors]:
        apart = "scalings", "weighs_words", "words"
        header = {name: value for name, value in vars(self).items() if name not in apart}
        tensors = {
            f"{name}.{part}": value
            for name, scaling in self.scalings.items()
            for part, value in scaling._asdict().items()
            if value is not None
        }
        if self.words is not None:
            tensors |= {f"words.{name}": value for name, value in self.words._asdict().items()}
        if self.schema is not None:
            header["schema"] = schema = dict(self.schema)
            tensors |= {f"text.{name}": value for name, value in schema.pop("text", {}).items()}
        return header, tensors

    @staticmethod
    def restored(header: dict[str, Any], tensors: Tensors) -> "Preprocessor":
        names = {key.split(".")[0] for key in tensors} - {"text", "words"}
        found = Preprocessor(**header, scalings={n: Scaling(**section(tensors, n)) for n in names})
        if words := section(tensors, "words"):
            found.weighs_words, found.words = True, WordWeights(**words)
        if found.schema is not None:
            found.schema["text"] = section(tensors, "text")
        return found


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
