"""What the layer scores in PyG's tutorial, and on molecules, beside its controls.

python bench/swap_accuracy.py ROOT
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import tyro
from torch import nn
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCNConv, GINConv, global_mean_pool

from allin_fast import FusedCovarianceConv
from allin_fast.data.collection import GraphCollection
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.tasks.task import Task


def without_k(*channels):
    conv = FusedCovarianceConv(*channels)
    is_free = torch.arange(len(conv.mixer.gates)) < 2  # I and A
    conv.mixer.gates.data *= is_free
    conv.mixer.gates.register_hook(lambda grad: grad * is_free)
    return conv


def gin(inputs, outputs):
    return GINConv(
        nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU(), nn.Linear(outputs, outputs))
    )


def tutorial(data, kind):
    """Two layers, 16 hidden channels, and the test accuracy after the last of 200 epochs."""
    layers = nn.ModuleList([kind(data.num_features, 16), kind(16, int(data.y.max()) + 1)])
    optimiser = torch.optim.Adam(layers.parameters(), 0.01, weight_decay=5e-4)

    def outputs(is_training):
        h = nn.functional.dropout(layers[0](data.x, data.edge_index).relu(), 0.5, is_training)
        return layers[1](h, data.edge_index)

    for _ in range(200):
        optimiser.zero_grad()
        rows = data.train_mask
        nn.functional.cross_entropy(outputs(True)[rows], data.y[rows]).backward()
        optimiser.step()
    return 100 * float((outputs(False).argmax(1) == data.y)[data.test_mask].float().mean())


def molecules(dataset, kind):
    """Three layers of 64 with batch norm, and the test score at the best of 30 epochs."""
    (train, *held), graphs = dataset.labels.splits[0], GraphCollection(dataset.graph)
    task, widths = Task.fit(dataset, train), [dataset.graph.nodes.x.shape[1], 64, 64]
    convs = nn.ModuleList(kind(width, 64) for width in widths)
    norms, head = nn.ModuleList(nn.BatchNorm1d(64) for _ in widths), nn.Linear(64, task.width)
    model, scores = nn.ModuleList([convs, norms, head]), []
    optimiser = torch.optim.Adam(model.parameters(), 0.003)

    def outputs(rows):
        part = graphs.take(rows)
        h, batch = part.nodes.x, torch.repeat_interleave(part.ptr.diff())
        for conv, norm in zip(convs, norms, strict=True):
            h = norm(conv(h, part.edges.index, **{} if kind is gin else {"batch": batch})).relu()
        return head(global_mean_pool(h, batch))

    for _ in range(30):
        model.train()
        for rows in train[torch.randperm(len(train))].split(64):
            optimiser.zero_grad()
            task.loss(outputs(rows), task.encode(dataset.labels.y[rows])).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            scores.append([task.score(outputs(rows), dataset.labels, rows) for rows in held])
    return (min if task.name == "regression" else max)(scores)[1]


def main(
    root: Path, /, parts: tuple[str, ...] = ("Cora", "CiteSeer", "ogbg-molbace", "ogbg-molesol")
):
    for name in parts:
        if name.startswith("ogbg"):
            read = read_dataset(name, root, True)
            run = partial(molecules, replace(read, graph=Preprocessor()(read.graph)))
            rival, seeds = {"GINConv": gin}, 3
        else:
            run, rival, seeds = (
                partial(tutorial, Planetoid(root, name)[0]),
                {"GCNConv": GCNConv},
                10,
            )
        for who, kind in (rival | {"ours": FusedCovarianceConv, "without K": without_k}).items():
            scores = [torch.manual_seed(seed) and run(kind) for seed in range(seeds)]
            print(f"{name:13} {who:10} {np.mean(scores):.3f} ± {np.std(scores):.3f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
