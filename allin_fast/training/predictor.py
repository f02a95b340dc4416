"""The encoder with a head for labels on nodes or on graphs."""

import torch
from torch import Tensor, nn

from ..backends import dtypes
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
            return self.head(self.readout(_pooled(h, operators))).float()
        h = h.to(dtypes(operators.backend, h)[0])
        return linear(h, self.head.weight.T, operators.backend) + self.head.bias


def _pooled(h: Tensor, operators: Operators) -> Tensor:
    """Each graph's mean, and that mean times its log-size, which a mean alone would hide."""
    h, batching = h.float(), operators.graph._batching
    if batching is None:
        means, sizes = h.sum(0, keepdim=True) / max(1, len(h)), h.new_tensor([len(h)])
    else:
        means, sizes = batching.means(h, operators.backend), batching.sizes
    return torch.cat([means, means * (sizes[:, None].log1p() - 3)], 1)
