"""The layer under PyG's NeighborLoader and ClusterLoader, which need torch-sparse with METIS.

python bench/loaders.py ROOT
"""

from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro
from torch import nn
from torch_geometric.datasets import Amazon
from torch_geometric.loader import ClusterData, ClusterLoader, NeighborLoader
from torch_geometric.nn import GCNConv

from allin_fast import FusedCovarianceConv

LAYERS = {
    "GCNConv": GCNConv,
    "ours": FusedCovarianceConv,
    "tracking": partial(FusedCovarianceConv, track_running_stats=True),
}


def neighbours(data, **settings):
    return NeighborLoader(data, [10, 10], batch_size=128, **settings)


def scores(data, kind, loader: str, epochs: int) -> list[float]:
    """Test accuracy after the last epoch: on the whole graph, and on small sampled batches."""
    layers = nn.ModuleList([kind(data.num_features, 64), kind(64, int(data.y.max()) + 1)])
    optimiser = torch.optim.Adam(layers.parameters(), 0.01, weight_decay=5e-4)
    if loader == "neighbours":
        parts = neighbours(data, input_nodes=data.is_train, shuffle=True)
    else:
        parts = ClusterLoader(ClusterData(data, 48, log=False), batch_size=8, shuffle=True)

    def logits(part):
        h = layers[0](part.x, part.edge_index).relu()
        return layers[1](nn.functional.dropout(h, 0.5, layers.training), part.edge_index)

    for _ in range(epochs):
        for part in parts:
            rows = slice(part.batch_size) if loader == "neighbours" else part.is_train
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits(part)[rows], part.y[rows]).backward()
            optimiser.step()
    layers.eval()
    with torch.no_grad():
        test = (~data.is_train).nonzero()[:500, 0]
        few = NeighborLoader(data, [10, 10], input_nodes=test, batch_size=1)
        sampled = torch.cat([logits(part)[:1] for part in few])
        found = logits(data)[test], sampled
    return [100 * float((each.argmax(1) == data.y[test]).float().mean()) for each in found]


def main(root: Path, /, seeds: int = 3, epochs: int = 15) -> None:
    """On Amazon Photo, with a tenth of the labels."""
    data = Amazon(root, "Photo")[0]
    for loader in "neighbours", "clusters":
        for name, kind in LAYERS.items():
            found = []
            for seed in range(seeds):
                torch.manual_seed(seed)
                data.is_train = torch.rand(data.num_nodes) < 0.1
                found.append(scores(data, kind, loader, epochs))
            whole, alone = np.mean(found, 0)
            print(f"{loader:11} {name:9} whole graph {whole:.1f}, one node at a time {alone:.1f}")


if __name__ == "__main__":
    tyro.cli(main)
