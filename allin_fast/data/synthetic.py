"""Seeded graphs with planted classes, for the demo, pre-training, tests and benchmarks."""

import numpy as np
import torch

from .dataset import Dataset
from .graph_data import Edges, GraphData, Nodes
from .labels import Labels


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
    return _dataset("demo", x[order], order.argsort()[np.stack([source, target])], y[order])


def varied_graph(seed: int, nodes: int = 2000) -> Dataset:
    """Each seed has its own density, noise, and pattern of edges between classes."""
    random = np.random.RandomState(seed)
    classes, features = random.randint(2, 9), 2 ** random.randint(3, 8)
    y = np.arange(nodes) % classes
    affinity = random.randn(classes, classes) * random.rand()
    affinity = np.exp(affinity + affinity.T + random.uniform(-2, 4) * np.eye(classes))
    activity = random.lognormal(0, random.rand(), nodes)
    edges = int(nodes * 2 ** random.uniform(0, 3))
    source, target = random.choice(nodes, (2, 50 * edges), p=activity / activity.sum())
    is_kept = random.rand(len(source)) * affinity.max() < affinity[y[source], y[target]]
    signal = 2 ** random.uniform(-1.5, 1) * features**-0.5
    x = random.randn(classes, features)[y] * signal + random.randn(nodes, features)
    return _dataset("synthetic", x, np.stack([source, target])[:, is_kept][:, :edges], y)


def _dataset(name: str, x: np.ndarray, edges: np.ndarray, y: np.ndarray) -> Dataset:
    nodes = Nodes(len(y), torch.from_numpy(x).float())
    graph = GraphData(name, nodes, Edges(torch.from_numpy(edges).long()))
    return Dataset(graph, Labels(torch.from_numpy(y).long()))
