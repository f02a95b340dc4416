"""`transfer` beside a Weisfeiler-Lehman kernel and a GIN, on the same ten folds of graph datasets.

python bench/graph_rivals.py ROOT

Each learns from eight folds, chooses on the ninth, and is scored on the tenth.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import tyro
from scipy.sparse import csr_array
from sklearn.svm import SVC
from torch_geometric.nn import GIN, global_add_pool

from allin_fast.adaptation.method import Adaptation
from allin_fast.adaptation.settings import TransferSettings
from allin_fast.blending.method import Blending
from allin_fast.core.seeding import seeded
from allin_fast.data.collection import GraphCollection
from allin_fast.data.graph_data import Edges
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.data.splits import splits_of_run
from allin_fast.graph.edges import undirected
from allin_fast.pipeline.hardware import Hardware
from allin_fast.pipeline.method import RunContext
from allin_fast.pipeline.options import RunOptions


def with_features(graphs):
    """As is usual, nodes without features get their degree, one-hot."""
    graphs = replace(graphs, edges=Edges(undirected(graphs.edges.index, graphs.num_nodes)[0]))
    if graphs.nodes.x is None:
        degrees = graphs.edges.index[1].bincount(minlength=graphs.num_nodes)
        return graphs.with_nodes(x=torch.nn.functional.one_hot(degrees).float())
    return graphs


def transfer(dataset, splits, seed, preset="default"):
    method = Adaptation(TransferSettings(preset), RunOptions(), False)
    method, context = (
        Blending(method) if preset == "best" else method,
        RunContext(Hardware.of("cpu")),
    )
    dataset = method.for_seed(method.start(dataset, context)[0], seed)
    with seeded(seed):
        fits = (method.fit(dataset, split, seed, context) for split in splits)
        return [
            f.predictions.score(dataset.labels, s.test) for f, s in zip(fits, splits, strict=True)
        ]


def weisfeiler_lehman(dataset, splits, _):
    """The subtree kernel of Shervashidze et al. (2011), normalised, with 0 to 5 rounds."""
    graphs, y = with_features(dataset.graph), dataset.labels.y.numpy()
    owner = torch.repeat_interleave(graphs.ptr.diff()).numpy()
    near = csr_array((np.ones(graphs.num_edges), graphs.edges.index.numpy()), (len(owner),) * 2)
    colours = (graphs.nodes.x == 1).unique(dim=0, return_inverse=True)[1].numpy()
    total, kernels = 0, []
    for _ in range(6):
        counts = csr_array((np.ones(len(owner)), (owner, colours)))
        total = total + (counts @ counts.T).toarray()
        kernels.append(total / np.sqrt(np.outer(total.diagonal(), total.diagonal())))
        around = np.split(colours[near.indices], near.indptr[1:-1])
        names = [(own, *sorted(each)) for own, each in zip(colours, around, strict=True)]
        colours = pd.factorize(pd.Series(names))[0]

    def scores(kernel, c, train, *others):
        machine = SVC(C=c, kernel="precomputed").fit(kernel[train][:, train], y[train])
        return [machine.score(kernel[rows][:, train], y[rows]) for rows in others]

    grid = [(kernel, c) for kernel in kernels for c in (0.1, 1, 10, 100, 1000)]
    return [
        max((scores(*each, *split) for each in grid), key=lambda found: found[0])[1]
        for split in splits
    ]


def gin(dataset, splits, seed, epochs=50):
    """Xu et al. (2019): three layers of 32, summed over each graph, at its best epoch."""
    graphs, labels = GraphCollection(with_features(dataset.graph)), dataset.labels.y

    def fold(split):
        body = GIN(graphs.whole.nodes.x.shape[1], 32, 3, norm="batch_norm", jk="cat")
        head, found = torch.nn.Linear(32, int(labels.max()) + 1), []
        optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], 0.005)

        def outputs(rows):
            part = graphs.take(rows)
            h = global_add_pool(
                body(part.nodes.x, part.edges.index), torch.repeat_interleave(part.ptr.diff())
            )
            return head(torch.nn.functional.dropout(h, 0.5, body.training)), labels[rows]

        for _ in range(epochs):
            body.train()
            for rows in split.train[torch.randperm(len(split.train))].split(64):
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(*outputs(rows)).backward()
                optimiser.step()
            body.eval()
            with torch.no_grad():
                pairs = map(outputs, split[1:])
                found.append([float((out.argmax(1) == y).float().mean()) for out, y in pairs])
        return max(reversed(found), key=lambda each: each[0])[1]

    torch.manual_seed(seed)
    return [fold(split) for split in splits]


CONTENDERS = {
    "transfer": transfer,
    "best": partial(transfer, preset="best"),
    "wl": weisfeiler_lehman,
    "gin": gin,
}


def main(
    root: Path,
    /,
    datasets: tuple[str, ...] = ("MUTAG", "PROTEINS", "IMDB-BINARY"),
    contenders: tuple[str, ...] = tuple(CONTENDERS),
    seeds: int = 2,
):
    for name in datasets:
        dataset = read_dataset(name, root, True)
        for who in contenders:
            runs = [
                CONTENDERS[who](dataset, splits_of_run(dataset, seed, seed, None), seed)
                for seed in range(seeds)
            ]
            print(f"{name:12} {who:9} {100 * np.mean(runs):.1f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
