"""What heads see of each graph: its nodes' features and surroundings, pooled."""

import torch
from torch import Tensor

from ...core.progress import progress
from ...core.storage import Tensors
from ...core.tensors import sum_by
from ...data.collection import GraphCollection
from ...data.graph_data import GraphData
from .extractor import GRAPH_RANK, FeatureExtractor
from .node import Neighbourhood
from .subtrees import subtree_counts

_DEGREE_BINS = torch.tensor([0, 1, 2, 3, 4, 5, 7, 10, 15, 22, 32, 64, 128]).add(0.5).log1p()


def graph_groups(extractor: FeatureExtractor, graphs: GraphData) -> Tensors:
    chunks = GraphCollection(graphs.with_nodes(x=extractor.features(graphs, GRAPH_RANK))).chunks()
    pooled = [_pooled(chunk, extractor) for chunk in progress(chunks, "pooling", "chunk")]
    groups = {name: torch.cat([each[name] for each in pooled]) for name in pooled[0]}
    if extractor.encoder is not None:
        groups["encoder"] = extractor.encoded(graphs)
    return {
        name: extractor.normalised(name, group, "columns" if name == "structure" else "whole")
        for name, group in groups.items()
    }


def _pooled(graphs: GraphData, extractor: FeatureExtractor) -> Tensors:
    assert graphs.ptr is not None and graphs.nodes.x is not None
    around = Neighbourhood(graphs, extractor.backend)
    x = graphs.nodes.x
    sizes = graphs.ptr.diff()[:, None]
    owner = torch.repeat_interleave(sizes[:, 0])

    def totals(h: Tensor, owners: Tensor = owner) -> Tensor:
        sums = sum_by(owners, h, len(sizes))
        return sums.sign() * sums.abs().log1p()

    def moments(h: Tensor) -> Tensor:
        mean = sum_by(owner, h, len(sizes)) / sizes.clamp(min=1)
        variance = sum_by(owner, (h - mean[owner]).square(), len(sizes)) / sizes.clamp(min=1)
        return torch.cat([mean, variance.sqrt()], 1)

    near, structure = around.mean(x), around.structure(extractor.seed)
    degrees = torch.eye(len(_DEGREE_BINS) + 1)[
        torch.bucketize(structure[:, 0].contiguous(), _DEGREE_BINS)
    ]
    counts = [totals(x), totals(x * near), totals(degrees)]
    if graphs.edges.attr is not None:
        counts.append(totals(graphs.edges.attr, owner[graphs.edges.index[1]]))
    return {
        "counts": torch.cat(counts, 1),
        "subtrees": subtree_counts(graphs, owner).log1p(),
        "moments": torch.cat([moments(x), moments(near)], 1),
        "structure": torch.cat([moments(structure), totals(structure), sizes.log1p()], 1),
    }
