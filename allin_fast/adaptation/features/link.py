"""What heads see of each pair of nodes: how alike, and how close, they are."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ...core.storage import Tensors
from ...data.dataset import Dataset
from ...data.links import keys_of
from ...graph.edges import undirected
from ...operators.projection import PROBE_STREAM, draw
from ..heads.heads import Plan
from .extractor import FeatureExtractor
from .node import Neighbourhood, node_groups

_BLOCK_PAIRS, _PROBES = 4096, 256


def link_groups(extractor: FeatureExtractor, dataset: Dataset) -> Tensors:
    assert dataset.pairs is not None
    nodes, around = node_groups(extractor, dataset), Neighbourhood(dataset, extractor.backend)
    # Diffused noise is alike at two nodes as far as walks from them meet.
    noise = draw(extractor.seed, PROBE_STREAM, dataset.num_nodes, _PROBES)
    for steps in 1, 2, 5:
        nodes[f"noise{steps}"] = noise = around.diffused(noise, steps)
    degrees, narrow = around.graph.log_degrees()[:, 0], nodes["own"][:, :32].clone()
    for group in nodes.values():
        group /= group.norm(dim=1, keepdim=True) + 1e-6
    edges = undirected(dataset.edge_index, dataset.num_nodes)[0].numpy()
    linked = csr_array((np.ones(edges.shape[1], np.float32), edges), (dataset.num_nodes,) * 2)
    rarity = torch.stack([degrees * 0 + 1, 1 / degrees.clamp(min=0.5), (-degrees).exp()], 1).numpy()

    def describe(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        columns = [(group[u] * group[v]).sum(1) for group in nodes.values()]
        own, near = nodes["own"], nodes["diffused4"]
        columns.append((own[u] * near[v] + own[v] * near[u]).sum(1))
        columns += [degrees[u].minimum(degrees[v]), degrees[u].maximum(degrees[v])]
        common = torch.from_numpy(linked[u.numpy()].multiply(linked[v.numpy()]) @ rarity).log1p()
        ends = torch.cat([narrow[u] * narrow[v], (narrow[u] - narrow[v]).abs()], 1)
        return torch.cat([torch.stack(columns, 1), common], 1), ends

    blocks = [describe(*block) for block in dataset.pairs.split(_BLOCK_PAIRS, 1)]
    groups = dict(
        zip(("closeness", "ends"), map(torch.cat, zip(*blocks, strict=True)), strict=True)
    )
    known = extractor.statistics  # a model of format 2 or less gives both directions one score
    if extractor.is_directed and ("direction.mean" in known or "ends.mean" not in known):
        groups["direction"] = _direction(dataset, dataset.pairs)
    return {name: extractor.normalised(name, group, "columns") for name, group in groups.items()}


def _direction(dataset: Dataset, pairs: Tensor) -> Tensor:
    """Each end's edges out and in, and whether the reverse is a link."""
    edges, count = dataset.edge_index, dataset.num_nodes
    degrees = torch.stack([end.bincount(minlength=count) for end in edges], 1).log1p()
    is_answer = torch.isin(keys_of(pairs.flip(0), count, True), keys_of(edges, count, True))
    return torch.cat([*degrees[pairs], is_answer[:, None]], 1)


def link_plan(groups: Tensors) -> Plan:
    return [(kind, [name]) for name in groups for kind in ("linear", "kernel")]
