"""Stored models that score links by heads on an encoder. Links are now learned by trees."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ..adaptation.features.extractor import FeatureExtractor
from ..adaptation.features.node import Neighbourhood, node_groups
from ..adaptation.model import TransferModel
from ..core.storage import Tensors
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.links import keys_of
from ..distributed.ranks import ALONE, Ranks
from ..graph.edges import undirected
from ..operators.projection import PROBE_STREAM, draw
from ..tasks.predictions import Predictions

_BLOCK_PAIRS, _PROBES = 4096, 256


class LinkHeadsModel(TransferModel):
    @torch.no_grad()
    def predict(self, dataset: Dataset, allow_new_graph: bool, ranks: Ranks = ALONE) -> Predictions:
        assert dataset.pairs is not None
        scaled = self.preprocessor(dataset.graph)
        return self.from_groups(_link_groups(self.extractor, scaled, dataset.pairs))


def _link_groups(extractor: FeatureExtractor, graph: GraphData, pairs: Tensor) -> Tensors:
    """How alike, and how close, the two nodes of each pair are."""
    nodes, around = node_groups(extractor, graph), Neighbourhood(graph, extractor.backend)
    # Diffused noise is alike at two nodes as far as walks from them meet.
    noise = draw(extractor.seed, PROBE_STREAM, graph.num_nodes, _PROBES)
    for steps in 1, 2, 5:
        nodes[f"noise{steps}"] = noise = around.diffused(noise, steps)
    degrees, narrow = around.graph.log_degrees()[:, 0], nodes["own"][:, :32].clone()
    for group in nodes.values():
        group /= group.norm(dim=1, keepdim=True) + 1e-6
    edges = undirected(graph.edges.index, graph.num_nodes)[0].numpy()
    linked = csr_array((np.ones(edges.shape[1], np.float32), edges), (graph.num_nodes,) * 2)
    rarity = torch.stack([degrees * 0 + 1, 1 / degrees.clamp(min=0.5), (-degrees).exp()], 1).numpy()

    def describe(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        columns = [(group[u] * group[v]).sum(1) for group in nodes.values()]
        own, near = nodes["own"], nodes["diffused4"]
        columns.append((own[u] * near[v] + own[v] * near[u]).sum(1))
        columns += [degrees[u].minimum(degrees[v]), degrees[u].maximum(degrees[v])]
        common = torch.from_numpy(linked[u.numpy()].multiply(linked[v.numpy()]) @ rarity).log1p()
        ends = torch.cat([narrow[u] * narrow[v], (narrow[u] - narrow[v]).abs()], 1)
        return torch.cat([torch.stack(columns, 1), common], 1), ends

    blocks = [describe(*block) for block in pairs.split(_BLOCK_PAIRS, 1)]
    groups = dict(
        zip(("closeness", "ends"), map(torch.cat, zip(*blocks, strict=True)), strict=True)
    )
    if "direction.mean" in extractor.statistics:  # c397240 gave both directions one score
        groups["direction"] = _direction(graph, pairs)
    return {name: extractor.normalised(name, group, "columns") for name, group in groups.items()}


def _direction(graph: GraphData, pairs: Tensor) -> Tensor:
    """Each end's edges out and in, and whether the reverse is a link."""
    edges, count = graph.edges.index, graph.num_nodes
    degrees = torch.stack([end.bincount(minlength=count) for end in edges], 1).log1p()
    is_answer = torch.isin(keys_of(pairs.flip(0), count, True), keys_of(edges, count, True))
    return torch.cat([*degrees[pairs], is_answer[:, None]], 1)
