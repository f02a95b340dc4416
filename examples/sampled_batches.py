"""Training on sampled neighbourhoods, and then answering for a few nodes from theirs alone.

PyG's NeighborLoader and ClusterLoader give such batches too, but they need torch-sparse or pyg-lib.
"""

import torch
from torch import Tensor
from torch_geometric.utils import k_hop_subgraph, stochastic_blockmodel_graph

from allin_fast import FusedCovarianceConv


class Model(torch.nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = FusedCovarianceConv(features, 32, track_running_stats=True)
        self.second = FusedCovarianceConv(32, classes, track_running_stats=True)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.first(x, edge_index).relu(), edge_index)


def logits_of(seeds: Tensor, hops: int) -> Tensor:
    nodes, edges, places, _ = k_hop_subgraph(seeds, hops, edge_index, True, len(x))
    return model(x[nodes], edges)[places]


torch.manual_seed(0)
edge_index = stochastic_blockmodel_graph([1000] * 3, 0.0002 + 0.005 * torch.eye(3))
y = torch.arange(3000) // 1000
x = torch.randn(3000, 16) + 0.4 * torch.randn(3, 16)[y]
train, test = torch.randperm(3000).chunk(2)

model = Model(16, 3)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(3):
    for seeds in train[torch.randperm(len(train))].split(50):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits_of(seeds, hops=2), y[seeds]).backward()
        optimiser.step()

model.eval()
logits = model(x, edge_index)
# The two layers reach two hops, and a third gives the degrees of the nodes at the rim.
assert torch.allclose(logits_of(test[:5], hops=3), logits[test[:5]], atol=1e-4)
print(f"test accuracy: {(logits.argmax(1) == y)[test].float().mean():.3f}")
