"""What heads see of each node: its features at several ranges, its neighbourhood, and labels."""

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
from .extractor import FeatureExtractor, Unit

_WALK_LENGTH, _LABEL_FOLDS = 8, 10


class Neighbourhood:
    """A graph, with the products that groups need."""

    def __init__(self, graph: GraphData, backend: str, flow: str = "source_to_target") -> None:
        self.backend = backend
        self.graph: GraphLike
        with as_input_error():
            if (shard := graph.shard) is not None:
                self.graph = shard if flow == "source_to_target" else shard.reversed()
            else:
                edges, nodes, weights = graph.edges.index, graph.num_nodes, graph.edges.weight
                self.graph = Graph(edges, nodes, edge_weight=weights, ptr=graph.ptr, flow=flow)
        self.graph.node_keys = graph.nodes.keys
        self.means = self.graph.neighbour_mean(torch.float32)

    def mean(self, h: Tensor) -> Tensor:
        """Over neighbours, without the node itself."""
        return self.means.times(h, self.backend)

    def diffused(self, h: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            h = self.graph.adjacency().times(h, self.backend)
        return h

    def structure(self, seed: int) -> Tensor:
        degrees = self.graph.log_degrees()
        walks = return_probabilities(self.graph, _WALK_LENGTH, seed, torch.float32, self.backend)
        near = self.mean(torch.cat([degrees, degrees.square()], 1))
        return torch.cat([degrees, near, self.mean(near), walks[:, 1:]], 1)


def node_groups(extractor: FeatureExtractor, graph: GraphData) -> Tensors:
    assert graph.nodes.x is not None
    groups = {}
    default: Unit = "rows" if graph.nodes.x.is_sparse else "whole"

    def add(name: str, group: Tensor, unit: Unit = default) -> Tensor:
        groups[name] = extractor.normalised(name, group, unit, graph.shard)
        return group

    def centred(name: str, group: Tensor) -> Tensor:
        """A keeps a constant's trend with the degree, so the mean goes before diffusing."""
        return group - extractor.statistics[f"{name}.mean"].to(group.device)

    if extractor.encoder is not None:  # first, while the other groups take no memory
        add("encoder", extractor.encoded(graph), "rows")
    x = extractor.features(graph, extractor.settings.rank)
    around = Neighbourhood(graph, backend := extractor.backend_for(x))
    add("own", x)
    if x.shape[1] < min(extractor.settings.wide_rank, graph.nodes.x.shape[1]):
        wide = add("wide", extractor.features(graph, extractor.settings.wide_rank))
        add("wide1", around.mean(wide))
        add("wide2", around.diffused(centred("wide", wide), 2))
        del wide
    add("hop2", around.mean(add("hop1", around.mean(x))))
    structure = [around.structure(extractor.seed)]
    if extractor.is_directed:
        against = Neighbourhood(graph, backend, "target_to_source")
        add("back2", against.mean(add("back1", against.mean(x))))
        structure.append(against.graph.log_degrees())
    if graph.edges.attr is not None:
        edges = around.graph.edge_mean(torch.float32).times(graph.edges.attr, backend)
        add("edges", torch.cat([edges, around.mean(edges)], 1), "whole")
    if graph.edges.weight is not None:
        structure.append(around.graph.strengths(backend).nan_to_num(0).log1p())
    fitted = extractor.statistics.get("structure.mean")
    if fitted is not None and len(fitted) != sum(each.shape[1] for each in structure):
        how = "with" if graph.edges.weight is None else "without"
        raise InputError(f"the model was fitted {how} edge weights (--weight), unlike this graph")
    add("structure", torch.cat(structure, 1), "columns")

    x, done = centred("own", x), 0
    for steps in progress(extractor.settings.diffusions, "diffusing", "range"):
        x, done = add(f"diffused{steps}", around.diffused(x, steps - done)), steps
    return groups


def label_group(
    graph: GraphData, rows: Tensor, values: Tensor, extractor: FeatureExtractor
) -> Tensor:
    """The mean of the known `values` at several ranges, and then the share of near nodes that
    have one. No node's own is among them."""
    flows, device = ["source_to_target", "target_to_source"], graph.edges.index.device
    backend, partition = extractor.backend_for(graph.edges.index), graph.partition
    neighbourhoods = [Neighbourhood(graph, backend, f) for f in flows[: 1 + extractor.is_directed]]
    rows, signal = rows.to(device), torch.cat([values, torch.ones(len(rows), 1)], 1).to(device)

    def spread(is_shown: Tensor, wanted: Tensor | slice) -> Tensor:
        known = signal.new_zeros(partition.stop - partition.start, signal.shape[1])
        shown = signal[is_shown]
        shown[:, :-1] -= shown[:, :-1].mean(0)  # else the other folds' mean would betray this one's
        places, local = partition.among(rows[is_shown])
        known[local] = shown[places]
        ranges = []
        for around in neighbourhoods:
            h = known
            for steps in extractor.settings.label_steps:
                h = around.diffused(h, steps) if steps else around.mean(h)
                ranges.append(h[wanted])
        shares = [each[:, -1:] for each in ranges[: extractor.settings.shares]]
        return torch.cat([each[:, :-1] / (each[:, -1:] + 1e-3) for each in ranges] + shares, 1)

    fold = torch.arange(len(rows), device=device) % _LABEL_FOLDS
    group = spread(fold >= 0, slice(None))
    for hidden in progress(range(_LABEL_FOLDS), "spreading labels", "fold"):
        local = partition.among(rows[fold == hidden])[1]
        group[local] = spread(fold != hidden, local)
    return group if graph.shard is None else memmap.spilled(memmap.blocks(group))
