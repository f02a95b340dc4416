"""PyG's two-layer GCN, with FusedCovarianceConv where GCNConv was."""

import torch
from torch import Tensor
from torch_geometric.utils import stochastic_blockmodel_graph

from allin_fast import FusedCovarianceConv


class Model(torch.nn.Module):
    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.first = FusedCovarianceConv(features, 32)  # was GCNConv
        self.second = FusedCovarianceConv(32, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.first(x, edge_index).relu(), edge_index)


torch.manual_seed(0)
edge_index = stochastic_blockmodel_graph([200] * 3, 0.005 + 0.05 * torch.eye(3))
y = torch.arange(600) // 200
x = torch.randn(600, 16) + 0.4 * torch.randn(3, 16)[y]
is_train = torch.rand(600) < 0.5

model = Model(16, 3)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(50):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(x, edge_index)[is_train], y[is_train]).backward()
    optimiser.step()

is_right = model(x, edge_index).argmax(1) == y
print(f"test accuracy: {is_right[~is_train].float().mean():.3f}")
