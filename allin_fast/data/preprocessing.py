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
from .as_of import AsOf, label_facts
from .graph_data import Edges, Feature, GraphData
from .relations import with_relation_means
from .scaling import Scaling, usual_range, widened
from .tables.ids import order_keys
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
    history: dict[str, Any] | None = None  # for nodes in time: from `label_facts`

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
        if graph.nodes.time is not None:
            return self._in_time(as_read, x, edge_attr, shard_for)
        if shard_for is None:
            graph, ranks, rows = self._cleaned(as_read, edge_attr), ALONE, slice(None)
        else:
            graph = self._sharded(as_read, edge_attr, shard_for)
            ranks, rows = shard_for, graph.partition.span
        x = ranks.all_gather(_from_edges(graph)) if x is None else x
        relations = as_read.edges.relations
        x, features = self._scaled(as_read, x, slice(None) if relations else rows)
        if relations:
            x = row_range(with_relation_means(x, as_read, self.directed), rows)
        x = self._as_words(graph, x, ranks)
        codes = graph.nodes.codes if self.with_features else None
        return graph.with_nodes(x=x, features=features, codes=codes, is_featureless=is_featureless)

    def as_of(self, graph: GraphData) -> AsOf:
        keys = None if graph.nodes.ids is None else order_keys(graph.nodes.ids)
        return AsOf(graph.with_nodes(keys=keys), self.directed)

    def _in_time(
        self, graph: GraphData, x: Tensor | None, attr: Tensor | None, shard_for: Ranks | None
    ) -> GraphData:
        """A graph with no edges, whose x is [own | `AsOf.with_means` | labels | structure]."""
        x, features = self._scaled(graph, torch.ones(graph.num_nodes, 1) if x is None else x)
        x = self._as_words(graph, x, ALONE)
        if not self.with_features:
            graph = graph.with_nodes(codes=None)
        if self.history is None:
            assert graph.schema is not None
            self.history = label_facts(graph, graph.schema.task == "classes")
        view = self.as_of(graph)
        if attr is not None:
            attr = self._scaling("edge_attr", attr, graph).apply(attr)
        labels = view.labels(self.history)
        rest = torch.cat([labels, view.structure(attr)], 1)
        if "as_of" not in self.scalings:
            self.history |= {"own": x.shape[1], "labels": labels.shape[1]}
            self.scalings["as_of"] = Scaling.fit(graph.early(rest))
        x, rest = view.with_means(x), self.scalings["as_of"].apply(rest)
        if x.is_sparse:  # whose rows have a length of about 1
            rest = (rest / rest.shape[1] ** 0.5).to_sparse()
        x = torch.cat([x, rest], 1)
        bare = replace(graph, edges=Edges.none())
        bare = bare if shard_for is None else self._sharded(bare, None, shard_for)
        x = row_range(x.coalesce() if x.is_sparse else x, bare.partition.span)
        return bare.with_nodes(x=x, features=features, codes=None)

    def _scaled(
        self, graph: GraphData, x: Tensor, rows: slice = slice(None)
    ) -> tuple[Tensor, list[Feature]]:
        """These rows, with any codes that are joined to them."""
        x, nodes = self._scaling("x", x, graph).apply(row_range(x, rows)), graph.nodes
        if nodes.codes is None or not self._joins(graph):
            return x, nodes.features
        each = zip(nodes.codes.names, nodes.codes.sizes, strict=True)
        more = [Feature(name) for name, size in each for _ in range(size)]
        x = torch.cat([x.to_sparse(), row_range(nodes.codes.one_hot(), rows)], 1)
        return x, nodes.features + more

    def _joins(self, graph: GraphData) -> bool:
        return self.joins_codes and self.with_features and graph.nodes.codes is not None

    def _as_words(self, graph: GraphData, x: Tensor, ranks: Ranks) -> Tensor:
        """A bag of words becomes sparse, with rows of length 1. Anything else becomes dense."""
        if self._joins(graph):
            return x.coalesce()
        if self.is_sparse is None:
            early = graph.early(x)
            filled = (early.values() if x.is_sparse else early).count_nonzero()
            filled, rows = ranks.sum(torch.tensor([filled, len(early)])).tolist()
            self.is_sparse = is_bag_of_words(filled, rows, x.shape[1])
        if not self.is_sparse:
            return dense(x)
        if self.weighs_words:
            self.words = self.words or WordWeights.fit(graph.early(x := x.to_sparse()), ranks)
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
            high = usual_range(graph.early_edges(sizes))[1]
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
            attr = self._scaling("edge_attr", attr, graph).apply(attr)
        if not self.directed:
            index, weight, attr = undirected(index, graph.num_nodes, weight, attr)
        return replace(graph, nodes=replace(graph.nodes, x=None), edges=Edges(index, weight, attr))

    def _sharded(self, graph: GraphData, attr: Tensor | None, ranks: Ranks) -> GraphData:
        listed = EdgeList(graph.edges.index, graph.num_nodes, graph.edges.weight)
        if (values := attr) is not None:
            scaling = self._scaling("edge_attr", values, graph)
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

    def _scaling(self, name: str, values: Tensor, graph: GraphData) -> Scaling:
        is_given = bool(self.columns[name])  # else we made them from the edges
        features = (graph.nodes if name == "x" else graph.edges).features * is_given
        if name not in self.scalings:
            early = graph.early(values) if name == "x" else graph.early_edges(values)
            left_out = graph.nodes.left_out if name == "x" and is_given else ()
            self.scalings[name] = Scaling.fit(early, features, left_out)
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
        names = {key.split(".")[0] for key in tensors} & {"x", "edge_attr", "as_of"}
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
