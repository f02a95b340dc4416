"""The encoder with a head for labels on nodes or on graphs."""

import copy

import torch
from torch import Tensor, nn

from ..backends import dtypes
from ..data.dataset import Dataset
from ..errors import as_input_error
from ..graph import Graph
from ..nn.encoder import Encoder
from ..nn.model import AllIn
from ..operators import Operators
from ..ops.products import linear
from .settings import Settings


class Predictor(nn.Module):
    smoothing: Tensor  # how strongly node outputs are smoothed; validation sets it

    def __init__(
        self, settings: Settings, outputs: int, pools: bool, seed: int, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.encoder = AllIn(
            hidden_channels=settings.hidden_channels,
            num_layers=settings.num_layers,
            hops=settings.hops,
            projection_dim=settings.projection_dim,
            combine=settings.combine,
            scale=settings.scale,
            dropout=settings.dropout,
            walk_length=settings.walk_length,
            edge_operators=settings.edge_operators,
            seed=seed,
            backend=backend,
            operators="".join(settings.operators).replace(",", "").upper(),
            input_dropout=settings.input_dropout,
        )
        width = settings.hidden_channels
        self.readout = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU()) if pools else None
        self.head = nn.Linear(width, outputs)
        self.register_buffer("smoothing", torch.tensor(0.0))

    def forward(self, operators: Operators) -> Tensor:
        h = self.encoder(operators.x, operators)
        if self.readout is not None:
            return self.head(self.readout(pooled(h, operators))).float()
        return self.on_nodes(h, operators.backend)

    def on_nodes(self, h: Tensor, backend: str) -> Tensor:
        return linear(h.to(dtypes(backend, h)[0]), self.head.weight.T, backend) + self.head.bias


def prepare(encoder: Encoder, dataset: Dataset) -> Operators:
    """The dataset's operators, on the encoder's device."""
    edge_attr = dataset.edge_attr if encoder.edge_operators else None
    x, edges, weights, ptr, edge_attr = (
        None if values is None else values.to(encoder.projection_seed.device)
        for values in (dataset.x, dataset.edge_index, dataset.edge_weight, dataset.ptr, edge_attr)
    )
    assert x is not None
    with as_input_error():
        return encoder.prepare(x, edges, edge_weight=weights, ptr=ptr, edge_attr=edge_attr)


def graph_of(dataset: Dataset, device: torch.device) -> Graph:
    if dataset.shard is not None:
        return dataset.shard.to(device)
    weight = None if dataset.edge_weight is None else dataset.edge_weight.to(device)
    return Graph(dataset.edge_index.to(device), dataset.num_nodes, edge_weight=weight)


def on_host(encoder: Encoder) -> Encoder:
    """A twin to prepare operators that are too large for the card."""
    if encoder.projection_seed.is_cpu:
        return encoder
    twin = copy.deepcopy(encoder).cpu()
    twin.backend = "auto"
    return twin


def pooled(h: Tensor, operators: Operators) -> Tensor:
    """Each graph's mean, and that mean times its log-size, which a mean alone would hide."""
    h, batching = h.float(), operators.graph._batching
    if batching is None:
        means, sizes = h.sum(0, keepdim=True) / max(1, len(h)), h.new_tensor([len(h)])
    else:
        means, sizes = batching.means(h, operators.backend), batching.sizes
    return torch.cat([means, means * (sizes[:, None].log1p() - 3)], 1)
