"""The encoder with a head for labels on nodes or on graphs."""

import torch
from torch import Tensor, nn

from ..nn.model import AllIn
from ..operators.operators import Operators
from ..ops.backends import dtypes, for_products
from ..ops.products import linear
from ..pipeline.encoding import pooled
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
        h = h.to(dtypes(backend, h)[0])
        return linear(h, self.head.weight.T, for_products(backend), self.head.bias)
