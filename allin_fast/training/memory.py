"""What a run of `train` will need beyond its dataset, and which flags would make it fit."""

from dataclasses import replace

import torch

from ..data.dataset import Dataset
from ..errors import InputError
from ..limits import require_memory
from .settings import Settings


def estimate(dataset: Dataset, settings: Settings, outputs: int) -> float:
    """In bytes. The constants count the tensors that are alive at a step's peak."""
    assert dataset.x is not None
    nodes, width, hops = dataset.num_nodes, settings.hidden_channels, settings.hops + 1
    features = dataset.x.shape[1] + settings.use_labels * 4 * outputs
    rank = min(features, settings.projection_dim or features)
    if settings.edge_operators and dataset.edge_attr is not None:
        rank += dataset.edge_attr.shape[1]
    prepared = nodes * rank * (hops + 2) * (1 + settings.use_labels) + 3 * rank**2
    branches = hops + 2 if settings.combine == "sum" else 1
    active = (
        nodes * min(1, settings.batch_size / dataset.rows) if dataset.ptr is not None else nodes
    )
    activations = active * width * (2 * settings.num_layers + 3 + branches)
    weights = branches * width * (max(features, rank) + settings.num_layers * width)
    floats = prepared + activations + 8 * weights + 8 * dataset.rows * outputs
    return (
        4 * (floats + features * (settings.projection_dim or 0)) + 48 * dataset.edge_index.numel()
    )


def require_room(dataset: Dataset, settings: Settings, outputs: int, device: torch.device) -> None:
    """Narrows the model until it fits, to say how narrow it must be."""
    advice = "No width fits: use fewer features (--no-features, --ignore), or a larger machine."
    needed = estimate(dataset, settings, outputs)
    for width in 2 ** torch.arange(3, 11):
        hidden, projection = min(int(width), settings.hidden_channels), int(width)
        smaller = replace(settings, hidden_channels=hidden, projection_dim=projection)
        try:
            require_memory(estimate(dataset, smaller, outputs), "", "", device)
        except InputError:
            break
        advice = f"It would fit with --hidden-channels {hidden} --projection-dim {projection}."
    require_memory(needed, f"training on {dataset.name}", advice, device)
