"""What heads see of each node: its features at several ranges, its neighbourhood, and labels."""

import torch
from torch import Tensor

from ...core import memmap
from ...core.progress import progress
from ...core.storage import Tensors
from ...data.dataset import Dataset
from ...errors import InputError, as_input_error
from ...graph.base import GraphLike
from ...graph.graph import Graph
from ...nn.walks import return_probabilities
from ...tasks.task import Task
from ..heads.heads import LABELS, Plan
from ..heads.ridge import LEADING
from ..heads.trees import Inputs
from .extractor import RANK, WIDE_RANK, FeatureExtractor, Unit

# Steps of diffusion for features, and for labels: in version 1 of the groups, and in later ones.
# Labels go on from one range to the next, and 0 stands for a mean over neighbours.
_DIFFUSIONS, _LABEL_STEPS = [(2, 4, 8, 16), (2, 4, 16)], [(0, 0, 4), (0, 0, 4, 10)]
_TREE_COLUMNS, _TREE_COMPONENTS = 64, 24  # of narrow features, and of those that were cut
_WALK_LENGTH, _LABEL_FOLDS = 8, 10


class Neighbourhood:
    """A dataset's graph, with the products that groups need."""

    def __init__(self, dataset: Dataset, backend: str, flow: str = "source_to_target") -> None:
        self.backend = backend
        self.graph: GraphLike
        with as_input_error():
            if (shard := dataset.shard) is not None:
                self.graph = shard if flow == "source_to_target" else shard.reversed()
            else:
                edges, nodes, weights = dataset.edge_index, dataset.num_nodes, dataset.edge_weight
                self.graph = Graph(edges, nodes, edge_weight=weights, ptr=dataset.ptr, flow=flow)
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


def node_groups(extractor: FeatureExtractor, dataset: Dataset) -> Tensors:
    assert dataset.x is not None
    groups = {}
    default: Unit = "rows" if dataset.x.is_sparse else "whole"

    def add(name: str, group: Tensor, unit: Unit = default) -> Tensor:
        groups[name] = extractor.normalised(name, group, unit, dataset.shard)
        return group

    def centred(name: str, group: Tensor) -> Tensor:
        """A keeps a constant's trend with the degree, so the mean goes before diffusing."""
        return group - extractor.statistics[f"{name}.mean"].to(group.device)

    if extractor.encoder is not None:  # first, while the other groups take no memory
        add("encoder", extractor.encoded(dataset), "rows")
    x = extractor.features(dataset, RANK if extractor.version > 1 else WIDE_RANK)
    around = Neighbourhood(dataset, backend := extractor.backend_for(x))
    add("own", x)
    if x.shape[1] < min(extractor.rank, dataset.x.shape[1]):
        wide = add("wide", extractor.features(dataset, extractor.rank))
        add("wide1", around.mean(wide))
        add("wide2", around.diffused(centred("wide", wide), 2))
        del wide
    add("hop2", around.mean(add("hop1", around.mean(x))))
    structure = [around.structure(extractor.seed)]
    if extractor.is_directed:
        against = Neighbourhood(dataset, backend, "target_to_source")
        add("back2", against.mean(add("back1", against.mean(x))))
        structure.append(against.graph.log_degrees())
    if dataset.edge_attr is not None:
        edges = around.graph.edge_mean(torch.float32).times(dataset.edge_attr, backend)
        add("edges", torch.cat([edges, around.mean(edges)], 1), "whole")
    if dataset.edge_weight is not None:
        structure.append(around.graph.strengths(backend).nan_to_num(0).log1p())
    fitted = extractor.statistics.get("structure.mean")
    if fitted is not None and len(fitted) != sum(each.shape[1] for each in structure):
        how = "with" if dataset.edge_weight is None else "without"
        raise InputError(f"the model was fitted {how} edge weights (--weight), unlike this graph")
    add("structure", torch.cat(structure, 1), "columns")

    x, done = centred("own", x), 0
    for steps in progress(_DIFFUSIONS[extractor.version > 1], "diffusing", "range"):
        x, done = add(f"diffused{steps}", around.diffused(x, steps - done)), steps
    return groups


def label_group(
    dataset: Dataset, rows: Tensor, values: Tensor, extractor: FeatureExtractor
) -> Tensor:
    """The mean of the known `values` at several ranges, and then the share of near nodes that
    have one. No node's own is among them."""
    flows, device = ["source_to_target", "target_to_source"], dataset.edge_index.device
    backend, partition = extractor.backend_for(dataset.edge_index), dataset.partition
    neighbourhoods = [
        Neighbourhood(dataset, backend, f) for f in flows[: 1 + extractor.is_directed]
    ]
    rows, signal = rows.to(device), torch.cat([values, torch.ones(len(rows), 1)], 1).to(device)

    def spread(is_shown: Tensor, wanted: Tensor | slice) -> Tensor:
        known = signal.new_zeros(partition.stop - partition.start, signal.shape[1])
        shown = signal[is_shown]
        shown[:, :-1] -= shown[:, :-1].mean(0)  # else the other folds' mean would betray this one's
        places, own = partition.among(rows[is_shown])
        known[own] = shown[places]
        ranges = []
        for around in neighbourhoods:
            h = known
            for steps in _LABEL_STEPS[extractor.version > 1]:
                h = around.diffused(h, steps) if steps else around.mean(h)
                ranges.append(h[wanted])
        shares = [each[:, -1:] for each in ranges[:2]] if extractor.version > 1 else []
        return torch.cat([each[:, :-1] / (each[:, -1:] + 1e-3) for each in ranges] + shares, 1)

    fold = torch.arange(len(rows), device=device) % _LABEL_FOLDS
    group = spread(fold >= 0, slice(None))
    for hidden in progress(range(_LABEL_FOLDS), "spreading labels", "fold"):
        own = partition.among(rows[fold == hidden])[1]
        group[own] = spread(fold != hidden, own)
    return group if dataset.shard is None else memmap.spilled(memmap.blocks(group))


def node_plan(groups: Tensors, task: Task, has_residuals: bool) -> Plan:
    def present(*names: str) -> list[str]:
        return [name for name in names if name in groups]

    local = present("own", "hop1", "back1", "edges", "structure", LABELS)
    plan: Plan = [("linear", [name]) for name in groups]
    plan += [("linear", [*local, "hop2"]), ("kernel", [*local, "diffused4"]), ("kernel", ["own"])]
    if groups["own"].shape[1] > LEADING:
        names = present("own", "hop1", "diffused2", "diffused4", "diffused16")
        plan += [("covariance", [name]) for name in names]
    # Classes lose nothing to half the landmarks here. Values can be exact, and then need them all.
    lesser = "kernel" if task.name == "regression" else "coarse"
    plan += [(lesser, present(LABELS, "structure"))]
    if LABELS in groups:  # label propagation, and a head like the above for a graph without labels
        plan += [(str(block), [LABELS]) for block in _propagated_blocks(has_residuals)]
        plan += [(lesser, [*local[:-1], "hop2"])]
    if task.name == "regression":  # near nodes have like diffusions, so the fit varies by region
        plan += [("kernel", present("own", "diffused2", "diffused4", "diffused16"))]
    return plan + [("coarse", [name]) for name in present("encoder")]


def _propagated_blocks(has_residuals: bool) -> list[int]:
    """The blocks of `label_group` that are predictions: diffused labels, and all the residuals.
    Each range has a block of labels, and then one of their residuals if there are any."""
    ranges = range(len(_LABEL_STEPS[-1]))
    labels = [i * (1 + has_residuals) for i in ranges if _LABEL_STEPS[-1][i]]
    return labels + [2 * i + 1 for i in ranges if has_residuals]


def node_tree_inputs(groups: Tensors) -> Inputs:
    width = groups["own"].shape[1]
    first = min(width, _TREE_COLUMNS if width < RANK else _TREE_COMPONENTS)
    widths = dict.fromkeys(["own", "hop1", "back1"], first)
    widths |= dict.fromkeys(["hop2", "diffused4"], min(first, max(_TREE_COMPONENTS, first) // 2))
    widths |= {n: groups[n].shape[1] for n in ("edges", "structure", LABELS) if n in groups}
    return [(name, width) for name, width in widths.items() if name in groups]
