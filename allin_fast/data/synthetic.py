"""A seeded graph with planted classes and hubs, for the demo, tests and benchmarks."""

import numpy as np
import torch

from .dataset import Dataset


def planted_graph(
    nodes: int = 5000, edges: int = 25_000, features: int = 64, classes: int = 7, seed: int = 0
) -> Dataset:
    """Six edges in ten stay within a class. The features alone are weak evidence."""
    random = np.random.RandomState(seed)
    y = np.arange(nodes) % classes
    source = random.randint(nodes, size=edges)
    target = (nodes * random.rand(edges) ** 2.5).astype(np.int64)  # low ids become hubs
    mate = target - y[target] + y[source]
    target = np.where((random.rand(edges) < 0.6) & (mate < nodes), mate, target)
    x = random.randn(classes, features)[y] * features**-0.5 + random.randn(nodes, features)
    order = random.permutation(nodes)
    return Dataset(
        name="demo",
        num_nodes=nodes,
        edge_index=torch.from_numpy(order.argsort()[np.stack([source, target])]),
        y=torch.from_numpy(y[order].astype(np.int64)),
        task="classes",
        metric="acc",
        x=torch.from_numpy(x[order]).float(),
    )
