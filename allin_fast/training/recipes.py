"""Default settings, from the kind and size of a dataset and never from its name."""

from dataclasses import replace

from ..data.dataset import Dataset
from .settings import Settings

# The expected operator keeps (hops + 1) n d floats and takes n d² operations to normalise.
_MAX_EXPECTED_WIDTH, _MAX_EXPECTED_FLOATS = 4096, 5e7
_MANY_LABELS = 20_000


def recipe(name: str, dataset: Dataset, training_labels: int) -> Settings:
    """These values were chosen on validation data; docs/training.md describes them."""
    assert dataset.x is not None
    paper = Settings(edge_operators=dataset.edge_attr is not None)
    if name == "paper":
        return paper
    nodes, features = dataset.num_nodes, dataset.x.shape[1]
    is_affordable = features <= _MAX_EXPECTED_WIDTH and nodes * features <= _MAX_EXPECTED_FLOATS
    shared = replace(paper, projection_dim=None if features <= 512 or is_affordable else 1024)
    if dataset.ptr is not None:
        return replace(
            shared,
            hidden_channels=64,
            num_layers=4,
            combine="sum",
            dropout=0.1,
            epochs=20 if training_labels >= _MANY_LABELS else 40,
            lr=0.003,
            anneal=True,
            batch_size=128 if training_labels >= _MANY_LABELS else 32,
        )
    few_labels = replace(
        shared,
        hidden_channels=64,
        num_layers=2,
        combine="sum",
        epochs=150,
        lr=0.01,
        weight_decay=5e-4,
        eval_every=3,
        smoothing=True,
        self_training=1.0,
    )
    if dataset.x.is_sparse:  # a bag of words: easy to overfit, and drowned by a dense encoding
        few_labels = replace(few_labels, input_dropout=0.7, weight_decay=5e-3, walk_length=0)
    if training_labels < _MANY_LABELS:
        return few_labels
    return replace(
        few_labels,
        hidden_channels=128,
        dropout=0.2,
        weight_decay=0.0,
        anneal=True,
        eval_every=10,
        self_training=0.0,
    )
