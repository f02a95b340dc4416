"""to_hetero of the layer beside that of SAGEConv, on films and the people who made them.

python bench/hetero.py FOLDER, which holds the nodes.csv and edges.csv of IMDB (Fu et al. 2020):
nodes with an id, a type, keywords and a genre, and edges from a person to a film with a role.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import tyro
from swap_accuracy import without_k
from torch import nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import SAGEConv, to_hetero
from torch_geometric.utils import scatter

from allin_fast import FusedCovarianceConv


def read(folder: Path) -> HeteroData:
    """Films have the 1,000 commonest keywords. As in PyG's IMDB, a person has their films' mean."""
    nodes, edges = (pd.read_csv(folder / f"{name}.csv") for name in ("nodes", "edges"))
    films, data = nodes[nodes.type == "movie"], HeteroData()
    words = films.keywords.str.get_dummies("|")
    data["film"].x = torch.tensor(words[words.sum().nlargest(1000).index].to_numpy(np.float32))
    data["film"].x = data["film"].x.contiguous()
    data["film"].y = torch.tensor(pd.factorize(films.genre)[0])
    for role, rows in edges.groupby("role"):
        ends = pd.factorize(rows.source, sort=True)[0], pd.Index(films.id).get_indexer(rows.target)
        person, film = edge_index = torch.tensor(np.stack(ends))
        data[role].x = scatter(data["film"].x[film], person, reduce="mean")
        data[role, "made", "film"].edge_index = edge_index
        data["film", "by", role].edge_index = edge_index.flip(0)
    return data


class TwoLayers(nn.Module):
    def __init__(self, kind: Callable[..., nn.Module], classes: int) -> None:
        super().__init__()
        self.first, self.second, self.drop = kind((-1, -1), 64), kind(64, classes), nn.Dropout()

    def forward(self, x, edge_index):
        return self.second(self.drop(self.first(x, edge_index).relu()), edge_index)


def scores(data: HeteroData, kind: Callable[..., nn.Module], labels: int, seed: int, epochs: int):
    """Validation and test accuracy, at the epoch that is best on as many validation labels."""
    torch.manual_seed(seed)
    y, inputs = data["film"].y, (data.x_dict, data.edge_index_dict)
    labelled = (y >= 0).nonzero()[:, 0]
    train, *held = labelled[torch.randperm(len(labelled))].tensor_split([labels, 2 * labels])
    model, found = to_hetero(TwoLayers(kind, int(y.max()) + 1), data.metadata()), []
    model(*inputs)
    for conv in model.modules() if kind is without_k else ():
        if isinstance(conv, FusedCovarianceConv):  # to_hetero copied it, and reset its gates
            is_free = torch.arange(len(conv.mixer.gates)) < 2
            conv.mixer.gates.data *= is_free
            conv.mixer.gates.register_hook(is_free.mul)
    optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(epochs):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model.train()(*inputs)["film"][train], y[train]).backward()
        optimiser.step()
        with torch.no_grad():
            is_right = model.eval()(*inputs)["film"].argmax(1) == y
        found.append([100 * float(is_right[rows].float().mean()) for rows in held])
    return max(found, key=lambda each: each[0])


def main(folder: Path, /, seeds: int = 5, epochs: int = 30, tuning: bool = False) -> None:
    """With --tuning, only the validation scores are shown."""
    data = read(folder)
    layers = {"SAGEConv": SAGEConv, "ours": FusedCovarianceConv, "without K": without_k}
    for labels in 60, 1200:
        for name, kind in layers.items():
            found = np.array([scores(data, kind, labels, seed, epochs) for seed in range(seeds)])
            shown = found[:, 0 if tuning else 1]
            print(
                f"{labels:5} labels  {name:10} {shown.mean():.1f} ± {shown.std():.1f}", flush=True
            )


if __name__ == "__main__":
    tyro.cli(main)
