"""The ALL-IN encoder: node states of one width from features of any width."""

from dataclasses import asdict
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from ..core import checks
from ..core.seeding import seeded
from ..core.storage import Tensors
from ..operators.factors import projected
from ..operators.operators import Operators
from ..ops.join import join
from . import pretrained
from .config import EncoderConfig
from .encoder import Encoder
from .forms import counts_of, form_named
from .shared import ChannelShared
from .stack import LayerStack
from .walks import return_probabilities


class AllIn(LayerStack):
    """Layers over {I, A, K₀ … Kₖ} on H₀ = [X C, random-walk encoding].

    Each layer ends in bias, layer norm, ReLU and dropout, with a residual from the second on.

    Args:
        hidden_channels: The width of every layer, and of the output.
        num_layers: The number of layers.
        hops: Covariances are built for A⁰ … A^hops.
        projection_dim: The width of C. None gives the expected operator and takes X itself as
            input, which ties the model to the first features that it is given.
        combine: "concat" of one slice for each operator; "sum" with learned gates; or "shared",
            a gated sum in which A and the covariances share one weight.
        scale: "frobenius" gives each graph's Kₚ unit norm; "none" leaves it; "whitened" evens out
            its leading components.
        dropout: The probability of dropping a hidden value in training.
        walk_length: The width of the structural encoding; 0 for none.
        edge_operators: Add hops + 1 operators built from `edge_attr`.
        seed: Determines C for features of every width. None takes one from torch's generator.
        backend: "auto", "triton", "cpu" or "torch".
        operators: The operators to use, some of the letters "IAK".
        input_dropout: The probability of dropping an input feature in training.

    Raises:
        ValueError: A setting is out of range.

    Examples:
        >>> model = AllIn(hidden_channels=20)
        >>> model(x, edge_index).shape == model(x[:, :3], edge_index).shape
        True
    """

    def __init__(
        self,
        *,
        hidden_channels: int = 320,
        num_layers: int = 3,
        hops: int = 2,
        projection_dim: int | None = 512,
        combine: str = "concat",
        scale: str = "frobenius",
        dropout: float = 0.5,
        walk_length: int = 16,
        edge_operators: bool = False,
        seed: int | None = None,
        backend: str = "auto",
        operators: str = "IAK",
        input_dropout: float = 0.0,
    ) -> None:
        super().__init__(hops, projection_dim, scale, backend, operators, edge_operators)
        self.out_channels = width = checks.whole_number("hidden_channels", hidden_channels, 1)
        self.num_layers = checks.whole_number("num_layers", num_layers, 1)
        self.walk_length = checks.whole_number("walk_length", walk_length, 0)
        first = -1 if projection_dim is None else projection_dim + walk_length
        form, counts = form_named(combine), counts_of(operators, hops + 1, edge_operators)
        forms = [form(width if i else first, width, counts) for i in range(num_layers)]
        self._stack(forms, dropout, input_dropout)
        self.redraw(seed)

    def reset_parameters(self) -> None:
        """Draw new weights, and keep the same C."""
        for mixer in self.mixers:
            mixer.reset_parameters()
        self._reset_affine()
        self.projection_seed.fill_(self.seed)  # `to_empty` leaves it unset

    @staticmethod
    def from_pretrained(name: str | PathLike[str] = "v1") -> Encoder:
        """Load a pre-trained encoder.

        Args:
            name: A shipped encoder, whose weights never change, or a folder from `pretrain`.

        Returns:
            A module in eval mode, with `prepare`, `forward` and `out_channels`. It first brings
            each graph's features to a common scale.

        Raises:
            ValueError: There is no such encoder, or its file is damaged.

        Examples:
            >>> AllIn.from_pretrained()(x, edge_index).shape
            torch.Size([30, 256])
        """
        encoder = build_encoder(*pretrained.read(name))
        encoder.rescales = True
        return encoder

    def _check(self, x: Tensor, operators: Operators) -> None:
        super()._check(x, operators)
        if self.projection_dim is None:
            self.mixers[0].materialize(x.shape[1] + self.walk_length)
            known = self.mixers[0].weight.shape[0] - self.walk_length
            if x.shape[1] != known:
                raise ValueError(
                    f"x has {x.shape[1]} columns, but with projection_dim=None this model is tied "
                    f"to the {known} that it first saw"
                )

    def _build_inputs(self, operators: Operators) -> Tensor:
        """H₀, except that X stands for X C where it is narrower."""
        dtype, c, backend = operators.factors[0].dtype, operators.projection, operators.backend
        x = operators.sorted_x().to(dtype, copy=operators.x.is_inference())
        if c is not None and c.shape[0] >= c.shape[1]:
            x = projected(x, c.to(dtype), backend)[0]
        if self.walk_length:
            walks = return_probabilities(
                operators.graph, self.walk_length, self.seed, dtype, backend
            )
            x = torch.cat([x, walks.to_sparse()], 1) if x.is_sparse else join([x, walks], backend)
        return x

    def first_weights(self, operators: Operators, affine: Tensor) -> tuple[Tensor, Tensor]:
        """(X C) W = X (C W)"""
        weight, c = self.mixers[0].gated_weight(), operators.projection
        if c is None or c.shape[0] >= c.shape[1]:
            return weight, affine
        with torch.autocast(weight.device.type, enabled=False):
            if not self.walk_length:  # column-major, as a GPU's kernels read it
                return (weight.T @ c.to(weight).T).T, affine
            for_features, for_walks = weight.split([c.shape[1], self.walk_length])
            return torch.cat([c.to(weight) @ for_features, for_walks]), affine


def build_encoder(config: EncoderConfig, weights: Tensors | None = None, seed: int = 0) -> Encoder:
    """In eval mode, with random weights unless they are given. Leaves torch's generator alone."""
    settings: dict[str, Any] = asdict(config) | {"seed": seed}
    settings["operators"] = "".join(config.operators).replace(",", "").upper()
    with seeded(seed):
        if settings.pop("architecture") == "paper":
            encoder: Encoder = AllIn(**settings, dropout=0.1, edge_operators=True)
        else:
            del settings["hidden_channels"], settings["num_layers"]
            encoder = ChannelShared(**settings)
    if weights is not None:
        encoder.load_state_dict(weights)
    encoder.config = config
    return encoder.eval()
