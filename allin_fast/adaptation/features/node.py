"""What heads see of each node: its features at several ranges, its neighbourhood, and labels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...core import memmap
from ...core.progress import progress
from ...core.storage import Tensors
from ...data.graph_data import GraphData
from ...errors import InputError, as_input_error
from ...graph.base import GraphLike
from ...graph.graph import Graph
from ...nn.walks import return_probabilities
from .extractor import FeatureExtractor, GroupSettings, Unit

_WALK_LENGTH, _LABEL_FOLDS = 8, 10


class Neighbourhood:
    """A graph, with the products that groups need."""

    def __init__(self, graph: GraphData, backend: str, flow: str = "source_to_target") -> None:
        self.backend, self.attr = backend, graph.edges.attr
        self.graph: GraphLike
        with as_input_error():
            if (shard := graph.shard) is not None:
                self.graph = shard if flow == "source_to_target" else shard.reversed()
            else:
                edges, nodes, weights = graph.edges.index, graph.num_nodes, graph.edges.weight
                self.graph = Graph(edges, nodes, edge_weight=weights, ptr=graph.ptr, flow=flow)
        self.graph.node_keys = graph.nodes.keys
        self.means = self.graph.neighbour_mean(torch.float32)

    def own(self, x: Tensor) -> Tensor:
        """Marks what comes from a node's own columns alone."""
        return x

    def mean(self, h: Tensor) -> Tensor:
        """Over neighbours, without the node itself."""
        return self.means.times(h, self.backend)

    def adjacent(self, h: Tensor) -> Tensor:
        """A h"""
        return self.graph.adjacency().times(h, self.backend)

    def log_degrees(self) -> Tensor:
        return self.graph.log_degrees()

    def walks(self, length: int, seed: int) -> Tensor:
        return return_probabilities(self.graph, length, seed, torch.float32, self.backend)

    def edge_means(self) -> Tensor:
        assert self.attr is not None
        return self.graph.edge_mean(torch.float32).times(self.attr, self.backend)

    def strengths(self) -> Tensor:
        return self.graph.strengths(self.backend)

    def diffused(self, h: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            h = self.adjacent(h)
        return h

    def structure(self, seed: int) -> Tensor:
        degrees, walks = self.log_degrees(), self.walks(_WALK_LENGTH, seed)
        near = self.mean(torch.cat([degrees, degrees.square()], 1))
        return torch.cat([degrees, near, self.mean(near), walks[:, 1:]], 1)


def neighbourhoods(extractor: FeatureExtractor, graph: GraphData) -> list[Neighbourhood]:
    """With the edges, and if they are directed, against them too."""
    flows = ["source_to_target", "target_to_source"][: 1 + extractor.is_directed]
    return [Neighbourhood(graph, extractor.backend_for(graph.edges.index), f) for f in flows]


def node_groups(extractor: FeatureExtractor, graph: GraphData) -> Tensors:
    groups = {}
    if extractor.encoder is not None:  # first, while the other groups take no memory
        groups["encoder"] = extractor.normalised(
            "encoder", extractor.encoded(graph), "rows", graph.shard
        )
    return groups | groups_around(extractor, graph, neighbourhoods(extractor, graph))


def groups_around(
    extractor: FeatureExtractor, graph: GraphData, ways: Sequence[Neighbourhood]
) -> Tensors:
    """All but the encoder's. Only `ways` ever take a node's neighbours into account."""
    assert graph.nodes.x is not None
    groups, around = {}, ways[0]
    default: Unit = "rows" if graph.nodes.x.is_sparse else "whole"

    def add(name: str, group: Tensor, unit: Unit = default) -> Tensor:
        groups[name] = extractor.normalised(name, group, unit, graph.shard)
        return group

    def centred(name: str, group: Tensor) -> Tensor:
        """A keeps a constant's trend with the degree, so the mean goes before diffusing."""
        return group - extractor.statistics[f"{name}.mean"].to(group.device)

    x = add("own", around.own(extractor.features(graph, extractor.settings.rank)))
    if x.shape[1] < min(extractor.settings.wide_rank, graph.nodes.x.shape[1]):
        wide = add("wide", around.own(extractor.features(graph, extractor.settings.wide_rank)))
        add("wide1", around.mean(wide))
        add("wide2", around.diffused(centred("wide", wide), 2))
        del wide
    add("hop2", around.mean(add("hop1", around.mean(x))))
    structure = [around.structure(extractor.seed)]
    for against in ways[1:]:
        add("back2", against.mean(add("back1", against.mean(x))))
        structure.append(against.log_degrees())
    if graph.edges.attr is not None:
        edges = around.edge_means()
        add("edges", torch.cat([edges, around.mean(edges)], 1), "whole")
    if graph.edges.weight is not None:
        structure.append(around.strengths().nan_to_num(0).log1p())
    fitted = extractor.statistics.get("structure.mean")
    if fitted is not None and len(fitted) != sum(each.shape[1] for each in structure):
        how = "with" if graph.edges.weight is None else "without"
        raise InputError(f"the model was fitted {how} edge weights (--weight), unlike this graph")
    add("structure", torch.cat(structure, 1), "columns")

    x, done = centred("own", x), 0
    for steps in progress(extractor.settings.diffusions, "diffusing", "range"):
        x, done = add(f"diffused{steps}", around.diffused(x, steps - done)), steps
    return groups


def spread_labels(
    known: Tensor, ways: Sequence[Neighbourhood], settings: GroupSettings, wanted: Tensor | slice
) -> Tensor:
    """`known` has each node's centred values and then a 1, or zeros for no label."""
    ranges = []
    for around in ways:
        h = known
        for steps in settings.label_steps:
            h = around.diffused(h, steps) if steps else around.mean(h)
            ranges.append(h[wanted])
    shares = [each[:, -1:] for each in ranges[: settings.shares]]
    return torch.cat([each[:, :-1] / (each[:, -1:] + 1e-3) for each in ranges] + shares, 1)


def label_group(
    graph: GraphData, rows: Tensor, values: Tensor, extractor: FeatureExtractor
) -> Tensor:
    """The mean of the known `values` at several ranges, and then the share of near nodes that
    have one. No node's own is among them."""
    device, partition, ways = (
        graph.edges.index.device,
        graph.partition,
        neighbourhoods(extractor, graph),
    )
    rows, signal = rows.to(device), torch.cat([values, torch.ones(len(rows), 1)], 1).to(device)

    def spread(is_shown: Tensor, wanted: Tensor | slice) -> Tensor:
        known = signal.new_zeros(partition.stop - partition.start, signal.shape[1])
        shown = signal[is_shown]
        shown[:, :-1] -= shown[:, :-1].mean(0)  # else the other folds' mean would betray this one's
        places, local = partition.among(rows[is_shown])
        known[local] = shown[places]
        return spread_labels(known, ways, extractor.settings, wanted)

    fold = torch.arange(len(rows), device=device) % _LABEL_FOLDS
    group = spread(fold >= 0, slice(None))
    for hidden in progress(range(_LABEL_FOLDS), "spreading labels", "fold"):
        local = partition.among(rows[fold == hidden])[1]
        group[local] = spread(fold != hidden, local)
    return group if graph.shard is None else memmap.spilled(memmap.blocks(group))
