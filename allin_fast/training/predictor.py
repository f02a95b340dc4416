"""The encoder with a head for labels on nodes or on graphs."""

import torch
from torch import Tensor, nn

from ..distributed.ranks import Ranks
from ..nn.model import AllIn
from ..nn.network import ResidualNetwork
from ..operators.operators import Operators
from ..ops.backends import dtypes, for_products
from ..ops.head import CrossEntropyHead
from ..ops.products import linear
from ..pipeline.encoding import pooled
from ..tasks.task import Classes, Task
from .settings import Settings

_HEAD_GAIN = 0.5  # of the default network's first weights, over torch's. Its states grow with depth


class Predictor(nn.Module):
    smoothing: Tensor  # how strongly node outputs are smoothed; validation sets it

    def __init__(
        self, settings: Settings, outputs: int, pools: bool, seed: int, backend: str = "auto"
    ) -> None:
        super().__init__()
        names = ["hidden_channels", "num_layers", "hops", "projection_dim", "combine", "scale"]
        names += ["dropout", "walk_length", "edge_operators", "input_dropout"]
        names += ["structure_weight", "residual_scale"] * settings.learned_input
        given = {name: getattr(settings, name) for name in names}
        given |= {"seed": seed, "backend": backend, "operators": settings.letters}
        self.encoder = ResidualNetwork(**given) if settings.learned_input else AllIn(**given)
        width = settings.hidden_channels
        self.readout = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU()) if pools else None
        self.head = nn.Linear(width, outputs)
        if settings.learned_input:
            self.head.weight.data *= _HEAD_GAIN
        self.register_buffer("smoothing", torch.tensor(0.0))

    def calibrate(self, operators: Operators, ranks: Ranks) -> None:
        """A new default network fits its input to these nodes. Any other model is left alone."""
        if isinstance(self.encoder, ResidualNetwork) and not len(self.encoder.gain):
            self.encoder.calibrate(operators, ranks)

    def forward(self, operators: Operators) -> Tensor:
        h = self.encoder(operators.x, operators)
        if self.readout is not None:
            return self.head(self.readout(pooled(h, operators))).float()
        return self.on_nodes(h, operators.backend)

    def on_nodes(self, h: Tensor, backend: str) -> Tensor:
        h = h.to(dtypes(backend, h)[0])
        return linear(h, self.head.weight.T, for_products(backend), self.head.bias)

    def loss(self, h: Tensor, targets: Tensor, task: Task, backend: str, count: float) -> Tensor:
        """These nodes' share of the mean over `count` labels. `targets` may have gaps."""
        if not isinstance(task, Classes):
            return task.loss(self.on_nodes(h, backend), targets, count)
        h, products = h.to(dtypes(backend, h)[0]), for_products(backend)
        return CrossEntropyHead.apply(h, self.head.weight, self.head.bias, targets, count, products)
