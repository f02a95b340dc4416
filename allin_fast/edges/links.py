"""A model of links: the probability of any pair, and each node's best targets."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.boosters import outputs
from ..core.memory import require_memory
from ..core.progress import progress
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.links import keys_of
from ..data.preprocessing import Preprocessor
from ..data.sides import find_sides
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..tasks.predictions import Predictions
from ..tasks.task import Binary
from .candidates import Candidates, best
from .chances import fit_shift, shifted
from .examples import examples
from .model import RANK, EdgeModel, NodeFeatures
from .snapshot import OWN_COLUMNS, Snapshot, View
from .trees import boosted

_ROUNDS, _RATE, _VALID_SHARE = 200, 0.1, 0.15
_BUDGETS, _ALL_BUDGETS = (512, 4096), 10**8  # of one node's walk, and of those of all the nodes
_BLOCK_PAIRS = 5_000_000  # about 1 GB. Smaller blocks repeat more walks


class LinkModel(EdgeModel):
    level = "link"

    @staticmethod
    def fit(
        graph: GraphData,
        metric: str,
        preprocessor: Preprocessor,
        seed: int,
        backend: str,
        repeats: bool,
    ) -> "LinkModel":
        """From all the graph's edges."""
        _require_room(graph)
        nodes = NodeFeatures.fit(graph, preprocessor, OWN_COLUMNS, seed)
        budget = int(np.clip(_ALL_BUDGETS / graph.num_nodes, *_BUDGETS))
        view = View(preprocessor.directed, preprocessor.with_edges, budget, seed, backend, repeats)
        found, density = examples(_edges_of(graph, preprocessor), nodes(graph), view)
        pairs, features, is_link, rates, priors, weights = found
        keys, pair = keys_of(torch.from_numpy(pairs), graph.num_nodes).unique(return_inverse=True)
        is_valid = (np.random.RandomState(seed).rand(len(keys)) < _VALID_SHARE)[pair]
        # Drawing only some of the other pairs raises a link's odds by a known factor. With that
        # as an offset, the trees learn the odds among all pairs, as multiples of the density.
        offsets = np.log(density / rates) + priors
        how: dict[str, Any] = {"objective": "binary", "learning_rate": _RATE}
        if repeats:  # larger trees would undo the priors' order among a source's partners
            how |= {"num_leaves": 8, "weights": weights / weights.mean()}
        trees = boosted(features, is_link, _ROUNDS, seed, is_valid, offsets, **how)
        task = Binary(metric, [], [0.0], [1.0], density)
        facts: dict[str, Any] = {
            "has_weights": graph.edges.weight is not None,
            "has_sides": graph.nodes.sides is not None,
        }
        facts |= {"budget": budget, "kinds": _kinds(graph), "shift": None, "repeats": repeats}
        model = LinkModel(nodes, task, trees, seed, facts, backend=backend)
        if graph.edges.time is None:  # in time, the links to come are missing from no graph
            snapshot = model.snapshot(graph)
            facts["shift"] = fit_shift(snapshot, partial(model.logits, snapshot))
        return model

    def snapshot(self, graph: GraphData, pairs: int = 0) -> Snapshot:
        """For scoring so many pairs."""
        if (graph.edges.weight is not None) != self.facts["has_weights"]:
            had = "had" if self.facts["has_weights"] else "had no"
            raise InputError(f"the model's graph {had} edge weights, unlike {graph.name}")
        if (kinds := self.facts["kinds"]) and (found := _kinds(graph)) != kinds:
            raise InputError(f"the model's kinds of node are {kinds}, and {graph.name} has {found}")
        if self.facts["has_sides"] and graph.nodes.sides is None:
            if (sides := find_sides(graph)) is None:
                raise InputError(f"the model's graph had two sides, and {graph.name} has not")
            graph = graph.with_nodes(sides=sides)
        _require_room(graph, pairs)
        preprocessor, x, budget = self.preprocessor, self.nodes(graph), self.facts["budget"]
        how = budget, self.seed, self.backend, self.facts["repeats"]
        view = View(preprocessor.directed, preprocessor.with_edges, *how)
        return Snapshot(_edges_of(graph, preprocessor), x, view)

    def predict(
        self, dataset: Dataset, allow_new_graph: bool = False, ranks: Ranks = ALONE
    ) -> Predictions:
        assert dataset.pairs is not None
        snapshot, pairs = self.snapshot(dataset.graph, dataset.rows), dataset.pairs.long().numpy()
        snapshot.notice_present(pairs)
        return self.task.predictions(self.logits(snapshot, pairs))

    def logits(self, snapshot: Snapshot, pairs: np.ndarray) -> Tensor:
        """[pairs, 1]"""
        found = [np.zeros((0, 1))]
        for start in range(0, pairs.shape[1], _BLOCK_PAIRS):
            blocks = snapshot.feature_blocks(pairs[:, start : start + _BLOCK_PAIRS])
            found += [outputs(self.trees, features) for features in blocks]
        priors = snapshot.priors(pairs)[:, None] + np.log(self.task.threshold)
        logits = torch.from_numpy(np.concatenate(found) + priors)
        return logits if (shift := self.facts["shift"]) is None else shifted(logits, shift)

    def ranked(
        self, candidates: Candidates, sources: np.ndarray, most: int
    ) -> tuple[np.ndarray, Tensor]:
        """[2, pairs] and their logits: each source's `most` best candidates, best first."""
        found, step = [], max(1, int(_BLOCK_PAIRS / candidates.most / 1.3))
        blocks = np.array_split(sources, max(1, -(-len(sources) // step)))
        for block in progress(blocks, "ranking candidates", "block"):
            pairs = candidates.of(block)
            logits = self.logits(candidates.snapshot, pairs)
            kept = best(pairs, logits[:, 0].numpy(), most)
            found.append((pairs[:, kept], logits[kept]))
        return np.concatenate([each[0] for each in found], 1), torch.cat([e[1] for e in found])


def _kinds(graph: GraphData) -> list[str]:
    return [] if graph.nodes.kinds is None else sorted(set(graph.nodes.kinds) - {""})


def _require_room(graph: GraphData, pairs: int = 0) -> None:
    """Lists of edges and their sorting; the nodes' eigenvectors and features; a block of pairs."""
    width = 0 if graph.nodes.x is None else graph.nodes.x.shape[1]
    pairs = min(pairs or graph.rows, _BLOCK_PAIRS)
    is_sparse = graph.nodes.x is not None and graph.nodes.x.is_sparse
    of_node = 1500 + 4 * width * (not is_sparse) + 20 * min(width, RANK)
    needed = 300 * graph.num_edges + of_node * graph.num_nodes + 200 * pairs
    require_memory(needed, f"finding links in {graph.name}", "Use a part of the graph.")


def _edges_of(graph: GraphData, preprocessor: Preprocessor) -> GraphData:
    """With capped weights and scaled edge features, and nothing else that takes time to check."""
    weights, features, most = graph.edges.weight, graph.edges.attr, preprocessor.most_weight
    scaling = preprocessor.scalings.get("edge_attr")
    if scaling is not None and features is None:  # there are no edges
        features = torch.zeros(0, len(scaling.gain))
    return graph.with_nodes(x=None).with_edges(
        weight=weights if weights is None or most is None else weights.clamp(-most, most),
        attr=None if scaling is None or features is None else scaling.apply(features),
    )
