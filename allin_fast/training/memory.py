"""What a run of `train` will need beyond its graph, and which flags would make it fit."""

from dataclasses import replace
from typing import Any

import torch

from ..core.memory import fits_whole, free_bytes, require_memory
from ..data.graph_data import GraphData
from ..distributed.halo import exchanged_columns
from .labels import label_columns
from .settings import Settings


def estimate(graph: GraphData, settings: Settings, outputs: int, is_chunked: bool) -> float:
    """In bytes, for this rank. The constants count the tensors that are alive at a step's peak."""
    assert graph.nodes.x is not None
    is_chunked = is_chunked or settings.sampled  # whose validation takes the most
    if settings.learned_input:
        return _of_network(graph, settings, outputs, is_chunked)
    nodes, width, hops = len(graph.nodes.x), settings.hidden_channels, settings.hops + 1
    features = graph.nodes.x.shape[1] + label_columns(settings, outputs)
    rank = min(features, settings.projection_dim or features)
    if settings.edge_operators and graph.edges.attr is not None:
        rank += graph.edges.attr.shape[1]
    prepared = nodes * rank * (hops + 2) * (1 + settings.use_labels) + 3 * rank**2
    branches = 1 if settings.combine == "concat" else hops + 2
    rows = nodes if graph.ptr is None else graph.rows
    if is_chunked:  # A X, one wide matrix, a narrow one for each layer, and the boundary's rows
        narrow = width * branches / (hops + 2)
        validating = outputs * (7 if settings.smoothing else 3)
        activations = nodes * (rank + max(width + settings.num_layers * narrow, validating))
        if nodes < (total := graph.num_nodes):
            activations += 2 * total * exchanged_columns(total)
    else:
        active = nodes if graph.ptr is None else nodes * min(1, settings.batch_size / rows)
        activations = active * width * (2 * settings.num_layers + 3 + branches) + 8 * rows * outputs
    weights = branches * width * (max(features, rank) + settings.num_layers * width)
    floats = prepared + activations + 8 * weights + features * (settings.projection_dim or 0)
    return 4 * floats + graph.num_edges * (96 if graph.shard is None else 12)


def _of_network(graph: GraphData, settings: Settings, outputs: int, is_chunked: bool) -> float:
    assert graph.nodes.x is not None
    nodes, features = graph.nodes.x.shape
    width = settings.hidden_channels
    layers = settings.num_layers
    rank = min(features, settings.projection_dim or features) * ("K" in settings.letters)
    labels, branches = label_columns(settings, outputs), 1 if settings.combine == "concat" else 3
    cells = (
        graph.nodes.x.coalesce().values().numel() * 4
        if graph.nodes.x.is_sparse
        else nodes * features
    )
    rows = nodes if graph.ptr is None else graph.rows
    if is_chunked:  # one wide matrix, a narrow one for each layer, and the boundary's rows
        narrow = width if branches > 1 else width / 2
        validating = outputs * (7 if settings.smoothing else 3)
        step = nodes * max(width + (layers + 1) * narrow, validating)
        if nodes < (total := graph.num_nodes):
            step += 2 * total * exchanged_columns(total)
    else:
        active = nodes if graph.ptr is None else nodes * min(1, settings.batch_size / rows)
        step = active * width * (2 * layers + 4 + 2 * branches) + 8 * rows * outputs
        step += cells * (graph.nodes.x.is_sparse + bool(settings.input_dropout)) * active / nodes
    # Unless they are whitened, the factors pass through those of every hop before any step.
    copies = 4 if settings.scale == "whitened" else 2 * (settings.hops + 1)
    preparing = copies * rank * (nodes if graph.ptr is None else 0)
    prepared = nodes * (rank + settings.walk_length + 3 * labels) + cells * (graph.ptr is not None)
    weights = width * (features + labels + layers * branches * width)
    floats = prepared + max(preparing, step) + 8 * weights + rank * (features + 3 * rank)
    return 4 * floats + graph.num_edges * (96 if graph.shard is None else 12)


def needs_chunks(graph: GraphData, settings: Settings, outputs: int, device: torch.device) -> bool:
    if graph.ptr is not None:
        return False
    is_shared = graph.partition.ranks.world_size > 1
    return is_shared or not fits_whole(estimate(graph, settings, outputs, False), device)


def require_room(
    graph: GraphData, is_chunked: dict[Settings, bool], outputs: int, device: torch.device
) -> None:
    """For all of these settings. Narrows the model until it fits, to say how narrow it must be."""

    def most(**changes: Any) -> float:
        changed = ((replace(each, **changes), chunks) for each, chunks in is_chunked.items())
        return max((estimate(graph, s, outputs, chunks) for s, chunks in changed), default=0)

    if any(each.sampled for each in is_chunked):  # the graph stays on the host
        device = torch.device("cpu")
    advice = "No width fits: use fewer features (--no-features, --ignore), or more machines."
    widest = max((each.hidden_channels for each in is_chunked), default=0)
    for projection in (2**power for power in range(3, 11)):
        hidden = min(projection, widest)
        if most(hidden_channels=hidden, projection_dim=projection) > free_bytes(device):
            break
        advice = f"It would fit with --hidden-channels {hidden} --projection-dim {projection}."
    require_memory(most(), f"training on {graph.name}", advice, device)
