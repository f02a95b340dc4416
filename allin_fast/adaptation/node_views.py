"""What heads see of each node: its features at several ranges, its surroundings, and labels."""

from typing import Literal

import torch
from torch import Tensor

from ..data.dataset import Dataset
from ..errors import as_input_error
from ..graph import Graph
from ..nn.walks import return_probabilities
from ..storage import Tensors
from .heads import LABELS, Plan
from .viewer import RANK, Viewer

_DIFFUSIONS = 2, 4, 8, 16
_WALK_LENGTH, _LABEL_FOLDS = 8, 10


class Surroundings:
    """A dataset's graph, with the products that views need."""

    def __init__(self, dataset: Dataset, flow: str = "source_to_target") -> None:
        with as_input_error():
            self.graph = Graph(
                dataset.edge_index,
                dataset.num_nodes,
                edge_weight=dataset.edge_weight,
                ptr=dataset.ptr,
                flow=flow,
            )
        self.means = self.graph._neighbour_means(torch.float32)

    def mean(self, h: Tensor) -> Tensor:
        """Over neighbours, without the node itself."""
        return self.means.times(h, "cpu")

    def diffused(self, h: Tensor, steps: int) -> Tensor:
        for _ in range(steps):
            h = self.graph._adjacency.times(h, "cpu")
        return h

    def structure(self, seed: int) -> Tensor:
        degrees = self.graph._log_degrees()
        walks = return_probabilities(self.graph, _WALK_LENGTH, seed, torch.float32, "cpu")
        near = self.mean(torch.cat([degrees, degrees.square()], 1))
        return torch.cat([degrees, near, self.mean(near), walks[:, 1:]], 1)


def node_views(viewer: Viewer, dataset: Dataset) -> Tensors:
    assert dataset.x is not None
    views = {}
    if viewer.encoder is not None:  # first, while the other views take no memory
        views["encoder"] = viewer.normalised("encoder", viewer.encoded(dataset), "rows")
    x, around = viewer.features(dataset, RANK), Surroundings(dataset)
    unit: Literal["rows", "whole"] = "rows" if dataset.x.is_sparse else "whole"

    def add(name: str, view: Tensor) -> Tensor:
        views[name] = viewer.normalised(name, view, unit)
        return view

    add("own", x)
    add("hop2", around.mean(add("hop1", around.mean(x))))
    structure = [around.structure(viewer.seed)]
    if viewer.is_directed:
        against = Surroundings(dataset, "target_to_source")
        add("back2", against.mean(add("back1", against.mean(x))))
        structure.append(against.graph._log_degrees())
    if dataset.edge_attr is not None:
        edges = around.graph._edge_means(torch.float32).times(dataset.edge_attr, "cpu")
        views["edges"] = viewer.normalised(
            "edges", torch.cat([edges, around.mean(edges)], 1), "whole"
        )
    if dataset.edge_weight is not None:
        weights = dataset.edge_weight.abs().float()[:, None]
        strength = around.graph._edge_means(torch.float32).times(weights / weights.mean(), "cpu")
        structure.append(strength.nan_to_num(0).log1p())
    views["structure"] = viewer.normalised("structure", torch.cat(structure, 1), "columns")

    # A keeps a constant's trend with the degree, so the mean goes before diffusing.
    x, done = x - viewer.statistics["own.mean"], 0
    for steps in _DIFFUSIONS:
        x, done = add(f"diffused{steps}", around.diffused(x, steps - done)), steps
    return views


def label_view(dataset: Dataset, rows: Tensor, values: Tensor, viewer: Viewer) -> Tensor:
    """The mean of the known `values` at several ranges. No node's own is among them."""
    flows = ["source_to_target", "target_to_source"][: 1 + viewer.is_directed]
    surroundings = [Surroundings(dataset, flow) for flow in flows]
    signal = torch.cat([values, torch.ones(len(rows), 1)], 1)

    def spread(is_shown: Tensor, wanted: Tensor | slice) -> Tensor:
        known = torch.zeros(dataset.num_nodes, signal.shape[1])
        shown = signal[is_shown]
        shown[:, :-1] -= shown[:, :-1].mean(0)  # else the other folds' mean would betray this one's
        known[rows[is_shown]] = shown
        ranges = []
        for around in surroundings:
            first = around.mean(known)
            second = around.mean(first)
            ranges += [first[wanted], second[wanted], around.diffused(second, 4)[wanted]]
        return torch.cat([each[:, :-1] / (each[:, -1:] + 1e-3) for each in ranges], 1)

    fold = torch.arange(len(rows)) % _LABEL_FOLDS
    view = spread(fold >= 0, slice(None))
    for hidden in range(_LABEL_FOLDS):
        view[rows[fold == hidden]] = spread(fold != hidden, rows[fold == hidden])
    return view


def node_plan(views: Tensors) -> Plan:
    def present(*names: str) -> list[str]:
        return [name for name in names if name in views]

    local = present("own", "hop1", "hop2", "back1", "edges", "structure")
    plan: Plan = [("linear", [name]) for name in views]
    plan += [("kernel", ["own"]), ("kernel", local), ("kernel", present("hop1", "back1"))]
    plan += [("kernel", present(LABELS, "structure"))]
    return plan + [("kernel", [name]) for name in present("encoder")]
