"""A PyG graph classifier with FusedCovarianceConv, on batches with edge features."""

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_mean_pool
from torch_geometric.utils import erdos_renyi_graph

from allin_fast import FusedCovarianceConv, Graph


class Model(torch.nn.Module):
    def __init__(self, features: int, edge_features: int, classes: int) -> None:
        super().__init__()
        self.first = FusedCovarianceConv(features, 32, edge_dim=edge_features)
        self.second = FusedCovarianceConv(32, 32)
        self.head = torch.nn.Linear(32, classes)

    def forward(self, data: Batch) -> Tensor:
        # A covariance spans a whole graph, so the layers must know the batch. A Graph carries it.
        graph = Graph(data.edge_index, data.num_nodes, batch=data.batch)
        h = self.first(data.x, graph, edge_attr=data.edge_attr).relu()
        return self.head(global_mean_pool(self.second(h, graph).relu(), data.batch))


def random_graph(label: int) -> Data:
    """The graphs of class 1 are denser."""
    nodes = int(torch.randint(15, 30, ()))
    edge_index = erdos_renyi_graph(nodes, 0.5 if label else 0.1)
    return Data(torch.randn(nodes, 8), edge_index, torch.randn(edge_index.shape[1], 2), y=label)


torch.manual_seed(0)
graphs = [random_graph(i % 2) for i in range(400)]

model = Model(8, 2, 2)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(8):
    for data in DataLoader(graphs[:300], batch_size=32, shuffle=True):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(data), data.y).backward()
        optimiser.step()

test = Batch.from_data_list(graphs[300:])
print(f"test accuracy: {(model(test).argmax(1) == test.y).float().mean():.3f}")
