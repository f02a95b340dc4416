"""From a dataset as read to a model's input, with statistics that a saved model keeps."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..core.storage import Stored, Tensors, section
from ..core.tensors import dense, row_range, sum_by
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..graph.csr_builder import EdgeList
from ..graph.edges import undirected
from ..graph.shard import Shard
from .graph_data import Edges, Feature, GraphData
from .relations import with_relation_means
from .scaling import Scaling, usual_range, widened
from .tables.schema import Schema
from .words import WordWeights, is_bag_of_words, with_unit_rows

_MOST_WEIGHT = 1e30  # sums of them must fit float32
log = logging.getLogger(__name__)


@dataclass
class Preprocessor:
    """Cleans edges and scales features. The first graph sets the statistics for later ones.

    Nodes without features get their log-degree, a constant, and the mean of their edges' features.
    """

    directed: bool = False
    with_features: bool = True
    with_edges: bool = True
    columns: dict[str, int] = field(default_factory=dict)  # as read; 0 if there were none
    is_sparse: bool | None = None
    scalings: dict[str, Scaling] = field(default_factory=dict)
    schema: Schema | None = None  # if the first graph came from tables
    most_weight: float | None = None
    relations: list[str] = field(default_factory=list)
    joins_codes: bool = False  # columns of many categories become sparse features
    weighs_words: bool = False  # by TF-IDF, if the first graph's features are a bag of them
    words: WordWeights | None = None

    def __call__(self, graph: GraphData, shard_for: Ranks | None = None) -> GraphData:
        """With `shard_for`, the result holds this rank's rows of one graph, as a `Shard`."""
        if not self.with_edges:
            graph = replace(graph, edges=Edges.none())
        if not self.columns:
            self.schema, self.relations = graph.schema, list(graph.edges.relations)
        self._require_alike(graph)
        x = self._checked(graph, "x", graph.nodes.x)
        edge_attr = self._checked(graph, "edge_attr", graph.edges.attr)
        is_featureless = x is None and edge_attr is None
        as_read = self._with_capped_weights(graph)
        if shard_for is None:
            graph, ranks, rows = self._cleaned(as_read, edge_attr), ALONE, slice(None)
        else:
            graph = self._sharded(as_read, edge_attr, shard_for)
            ranks, rows = shard_for, graph.partition.span
        x = ranks.all_gather(_from_edges(graph)) if x is None else x
        if "x" not in self.scalings and self.columns["x"]:
            self.scalings["x"] = Scaling.fit(x, as_read.nodes.features, as_read.nodes.left_out)
        scaling, nodes = self._scaling("x", x, as_read.nodes.features), graph.nodes
        relations, features = as_read.edges.relations, nodes.features
        x = scaling.apply(x if relations else row_range(x, rows))
        is_joined = self.joins_codes and self.with_features and nodes.codes is not None
        if is_joined and nodes.codes is not None:
            one_hot = nodes.codes.one_hot()
            x = torch.cat([x.to_sparse(), one_hot if relations else row_range(one_hot, rows)], 1)
            each = zip(nodes.codes.names, nodes.codes.sizes, strict=True)
            features = features + [Feature(name) for name, size in each for _ in range(size)]
        if relations:
            x = row_range(with_relation_means(x, as_read, self.directed), rows)
        x = x.coalesce() if is_joined else self._as_words(x, ranks)
        codes = nodes.codes if self.with_features else None
        return graph.with_nodes(x=x, features=features, codes=codes, is_featureless=is_featureless)

    def _as_words(self, x: Tensor, ranks: Ranks) -> Tensor:
        """A bag of words becomes sparse, with rows of length 1. Anything else becomes dense."""
        if self.is_sparse is None:
            filled = (x.values() if x.is_sparse else x).count_nonzero()
            filled, rows = ranks.sum(torch.tensor([filled, len(x)])).tolist()
            self.is_sparse = is_bag_of_words(filled, rows, x.shape[1])
        if not self.is_sparse:
            return dense(x)
        if self.weighs_words:
            self.words = self.words or WordWeights.fit(x := x.to_sparse(), ranks)
            return self.words.apply(x.to_sparse())
        return with_unit_rows(x) if x.is_sparse else normalize(x, out=x).to_sparse()

    def _require_alike(self, graph: GraphData) -> None:
        if (self.schema is None) != (graph.schema is None):
            kind = "tables" if self.schema else "arrays"
            raise InputError(f"the model was fitted on {kind}, so {graph.name} must be {kind} too")
        if (found := list(graph.edges.relations)) != self.relations:
            raise InputError(
                f"{graph.name} has the kinds of edge {found}, but the model was fitted on "
                f"{self.relations}"
            )

    def _with_capped_weights(self, graph: GraphData) -> GraphData:
        if graph.edges.weight is None or not graph.edges.weight.numel():
            return graph
        sizes = graph.edges.weight.abs().reshape(-1, 1)
        if "x" not in self.scalings:  # the first graph
            high = usual_range(sizes)[1]
            if not float(high) < _MOST_WEIGHT:
                raise InputError(f"{graph.name}: the edge weight {float(high):g} is too large")
            self.most_weight = float(widened(high * 0, high)[1])
        if (most := self.most_weight) is None or not (count := int((sizes > most).sum())):
            return graph
        log.warning("Edge weights far above the usual ones are capped: %d.", count)
        return graph.with_edges(weight=graph.edges.weight.clamp(-most, most))

    def _cleaned(self, graph: GraphData, attr: Tensor | None) -> GraphData:
        index, weight = graph.edges.index.long(), graph.edges.weight
        if attr is not None:
            attr = self._scaling("edge_attr", attr, graph.edges.features).apply(attr)
        if not self.directed:
            index, weight, attr = undirected(index, graph.num_nodes, weight, attr)
        return replace(graph, nodes=replace(graph.nodes, x=None), edges=Edges(index, weight, attr))

    def _sharded(self, graph: GraphData, attr: Tensor | None, ranks: Ranks) -> GraphData:
        listed = EdgeList(graph.edges.index, graph.num_nodes, graph.edges.weight)
        if (values := attr) is not None:
            scaling = self._scaling("edge_attr", values, graph.edges.features)
            listed = listed._replace(features=lambda numbers: scaling.apply(values[numbers]))
        shard = Shard(listed, self.directed, ranks)
        weight = None if graph.edges.weight is None else torch.empty(0)  # says that it has them
        edges = replace(Edges.none(), weight=weight, attr=shard.feature_means)
        return replace(graph, nodes=replace(graph.nodes, x=None), edges=edges, shard=shard)

    def _checked(self, graph: GraphData, name: str, values: Tensor | None) -> Tensor | None:
        if not graph.num_nodes:
            raise InputError(f"{graph.name} has no nodes")
        width = values.shape[1] if values is not None and self.with_features else 0
        if name == "edge_attr" and not graph.num_edges:
            width = self.columns.get(name, 0)
            values = torch.zeros(0, width)
        if self.columns.setdefault(name, width) != width:
            raise InputError(
                f"{graph.name} has {width} columns in {name}, but the model was fitted on "
                f"{self.columns[name]}"
            )
        return values if width else None

    def _scaling(self, name: str, values: Tensor, features: list[Feature]) -> Scaling:
        is_given = bool(self.columns[name])  # else we made them from the edges
        if name not in self.scalings:
            self.scalings[name] = Scaling.fit(values, features if is_given else [])
        if is_given:
            names = [repr(each.name) for each in features]
            names = names or [f"{name}[:, {i}]" for i in range(values.shape[1])]
            self.scalings[name].notice(values, names)
        return self.scalings[name]

    def stored(self) -> Stored:
        apart = "scalings", "weighs_words", "words"
        header = {name: value for name, value in vars(self).items() if name not in apart}
        parts = {name: scaling._asdict() for name, scaling in self.scalings.items()}
        if self.words is not None:
            parts["words"] = self.words._asdict()
        if self.schema is not None:
            header["schema"], parts["schema"] = self.schema.stored()
        return header, {
            f"{group}.{name}": value
            for group, members in parts.items()
            for name, value in members.items()
            if value is not None
        }

    @staticmethod
    def restored(header: dict[str, Any], tensors: Tensors) -> "Preprocessor":
        names = {key.split(".")[0] for key in tensors} & {"x", "edge_attr"}
        found = Preprocessor(**header, scalings={n: Scaling(**section(tensors, n)) for n in names})
        if words := section(tensors, "words"):
            found.weighs_words, found.words = True, WordWeights(**words)
        if header["schema"] is not None:
            found.schema = Schema.restored(header["schema"], section(tensors, "schema"))
        return found


def _from_edges(graph: GraphData) -> Tensor:
    """The features of nodes that have none."""
    means, target = graph.edges.attr, graph.edges.index[1]
    if graph.shard is not None:
        degree = graph.shard.degrees[:, None]
    else:
        degree = target.bincount(minlength=graph.num_nodes)[:, None]
        means = None if means is None else sum_by(target, means, len(degree)) / degree.clamp(min=1)
    columns = [degree.log1p(), torch.ones(len(degree), 1)]
    return torch.cat(columns if means is None else [*columns, means], 1)
