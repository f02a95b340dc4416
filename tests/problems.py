"""One training step on made-up data, whole, in blocks or on a rank."""

import torch
from commands import only
from helpers import planted, preprocessed

from allin_fast.data.dataset import Dataset
from allin_fast.data.graph_data import Edges, GraphData, Nodes
from allin_fast.data.labels import Labels, Split
from allin_fast.distributed.ranks import ALONE
from allin_fast.tasks.task import Task
from allin_fast.training.cuda_graph import backpropagate
from allin_fast.training.graphs import GraphTrainer
from allin_fast.training.nodes import NodeTrainer
from allin_fast.training.predictor import Predictor
from allin_fast.training.settings import Settings

NODES = 600
NETWORK = {"learned_input": True, "scale": "whitened", "structure_weight": 0.3, "residual_scale": 1}
# What each changes in the settings, and in the data.
VARIANTS = {
    "concat": ({}, ""),
    "sum": ({"combine": "sum", "num_layers": 2, "smoothing": True, "self_training": 1.0}, ""),
    "one layer": ({"num_layers": 1, "hops": 0}, "featureless"),
    "deep": ({"num_layers": 4, "input_dropout": 0.3, "scale": "none", "hops": 1}, ""),
    "shared": ({"combine": "shared", "scale": "whitened", "projection_dim": 8}, "directed"),
    "words": ({"input_dropout": 0.5, "projection_dim": None, "combine": "sum"}, "sparse"),
    "projected": ({"projection_dim": 48}, "sparse"),
    "directed": ({"edge_operators": True}, "directed weights edge_attr"),
    "merged": ({"edge_operators": True}, "weights edge_attr featureless"),
    "labels": ({"use_labels": True, "smoothing": True}, ""),
    "no A": ({"operators": ("I", "K"), "edge_operators": True}, "regression"),
    "only A": ({"operators": ("A",), "walk_length": 0}, "directed"),
    "labels on one side": ({}, "one_sided"),
    "network": (NETWORK | {"smoothing": True, "self_training": 1.0, "input_dropout": 0.3}, ""),
    "network of words": (NETWORK | {"input_dropout": 0.5, "use_labels": True}, "sparse"),
    "network of values": (NETWORK | {"use_labels": True}, "regression directed weights edge_attr"),
    "network without K": (NETWORK | {"operators": ("I", "A")}, "one_sided"),
}
OF_GRAPHS = {"graphs": {"batch_size": 4}, "network of graphs": NETWORK | {"batch_size": 4}}


def example(traits):
    """With repeated edges, loops and isolated nodes."""
    random = torch.Generator().manual_seed(0)
    graph = planted(NODES, 2000, 12, 3)
    extra = torch.randint(NODES, (2, 300), generator=random)
    edges = torch.cat([graph.edge_index, extra, extra[:, :50], extra[:1, :20].repeat(2, 1)], 1)
    edges = edges[:, (edges % 100 != 7).all(0)]
    order = torch.randperm(NODES, generator=random)
    order = torch.arange(NODES) if "one_sided" in traits else order
    splits = [Split(*order.split([100, 200, 300]))]
    x, labels, weight, attr, ptr = graph.x, Labels(graph.y, splits=splits), None, None, None
    if "sparse" in traits:
        x = (torch.rand(NODES, 220, generator=random) < 0.05).float()
    if "featureless" in traits:
        x = None
    if "weights" in traits:
        weight = torch.rand(edges.shape[1], generator=random) + 0.1
    if "edge_attr" in traits:
        attr = torch.randn(edges.shape[1], 3, generator=random)
    if "regression" in traits:
        y = graph.x[:, :2] + graph.x[:, 2:4]
        y[::3, 1] = torch.nan
        labels = Labels(y, "regression", "rmse", splits)
    if "graphs" in traits:  # 13 to train on, so that the last batch has only one
        ptr = torch.arange(0, NODES + 1, 20)
        edges = torch.stack([edges[0], edges[0] // 20 * 20 + edges[1] % 20])
        labels = Labels(graph.y[:30], splits=[Split(*torch.arange(30).split([13, 2, 15]))])
    return Dataset(GraphData("example", Nodes(NODES, x), Edges(edges, weight, attr), ptr), labels)


def arrays_of(traits):
    """An example for `command`, which then makes its own split."""
    dataset = example(traits)
    nodes, edges = dataset.graph.nodes, dataset.graph.edges
    of_edges = {"edge_index": edges.index, "edge_weight": edges.weight, "edge_attr": edges.attr}
    return only(x=nodes.x, y=dataset.labels.y, **of_edges)


def one_step(variant, is_chunked=False, ranks=ALONE, backend="auto", device="cpu"):
    """Validates, and then takes an epoch's steps without moving the weights."""
    changes, traits = VARIANTS.get(variant) or (OF_GRAPHS[variant], "graphs")
    settings = Settings(**{"hidden_channels": 22, "projection_dim": 16, "walk_length": 4} | changes)
    dataset = preprocessed(example(traits), "directed" in traits, ranks if is_chunked else None)
    split, pools = dataset.labels.splits[0], dataset.graph.ptr is not None
    torch.manual_seed(0)
    task = Task.fit(dataset, split.train)
    model = Predictor(settings, task.width, pools, 0, backend).to(device)
    model.head.weight.data *= 10  # so that some pseudo_labels are confident
    about = model, dataset, split, task, settings
    trainer = GraphTrainer(*about, ranks) if pools else NodeTrainer(*about, is_chunked)
    with torch.no_grad():
        model.eval()
        found = {"valid": torch.tensor(trainer.validate()), "outputs": trainer.outputs()}
        found["embeddings"] = trainer.embeddings(split.test[:9].flip(0))
    model.train()
    for i, step in enumerate(trainer.steps(50)):
        found[f"loss {i}"] = ranks.sum(backpropagate(step, model.parameters()))
        ranks.sum_gradients(model.parameters())
        found |= {f"{name} {i}": weight.grad for name, weight in model.named_parameters()}
    return {name: value.cpu() for name, value in found.items()}


def assert_same_step(actual, expected, about=""):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert actual[name].shape == value.shape, f"{about}: {name}"
        assert (actual[name] - value).abs().max() <= 1e-4 * value.abs().max(), f"{about}: {name}"
