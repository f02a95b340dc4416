"""The encoder with a head for labels on nodes or on graphs."""

import torch
from torch import Tensor, nn

from ..backends import dtypes
from ..data.dataset import Dataset
from ..errors import as_input_error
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
        h = h.to(dtypes(operators.backend, h)[0])
        return linear(h, self.head.weight.T, operators.backend) + self.head.bias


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


def pooled(h: Tensor, operators: Operators) -> Tensor:
    """Each graph's mean, and that mean times its log-size, which a mean alone would hide."""
    h, batching = h.float(), operators.graph._batching
    if batching is None:
        means, sizes = h.sum(0, keepdim=True) / max(1, len(h)), h.new_tensor([len(h)])
    else:
        means, sizes = batching.means(h, operators.backend), batching.sizes
    return torch.cat([means, means * (sizes[:, None].log1p() - 3)], 1)
