"""PyG's to_hetero on users and items, with FusedCovarianceConv where SAGEConv was."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.nn import to_hetero

from allin_fast import FusedCovarianceConv


class Model(torch.nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.first = FusedCovarianceConv(-1, 32)  # was SAGEConv((-1, -1), 32)
        self.second = FusedCovarianceConv(32, classes)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.second(self.first(x, edge_index).relu(), edge_index)


# Users mostly buy items of their own taste, which only the items' features show.
torch.manual_seed(0)
taste, kind = torch.randint(3, [600]), torch.arange(150) // 50
user = torch.randint(600, [4000])
item = (50 * taste[user] + torch.randint(50, [4000])).where(torch.rand(4000) < 0.9, user % 150)

data = HeteroData()
data["user"].x = torch.randn(600, 4)
data["item"].x = torch.randn(150, 24) + 0.5 * torch.randn(3, 24)[kind]
data["user", "buys", "item"].edge_index = torch.stack([user, item])
data["item", "bought_by", "user"].edge_index = torch.stack([item, user])
is_train = torch.rand(600) < 0.5

model = to_hetero(Model(3), data.metadata())
model(data.x_dict, data.edge_index_dict)  # the lazy layers take their widths from this call
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(30):
    optimiser.zero_grad()
    logits = model(data.x_dict, data.edge_index_dict)["user"]
    torch.nn.functional.cross_entropy(logits[is_train], taste[is_train]).backward()
    optimiser.step()

is_right = model(data.x_dict, data.edge_index_dict)["user"].argmax(1) == taste
print(f"test accuracy: {is_right[~is_train].float().mean():.3f}")
