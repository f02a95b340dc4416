"""The architecture of a pre-trained encoder, as flags. Imports no torch."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class EncoderConfig:
    """The encoder."""

    architecture: Literal["shared", "paper"] = "shared"
    """Weights shared across the projection's channels, or the paper's AllIn."""
    projection_dim: int = 128
    """The width of the random projection."""
    hops: int = 2
    """Covariances are built for this many hops, and for none."""
    walk_length: int = 8
    """The width of the structural encoding."""
    operators: tuple[str, ...] = ("I", "A", "K")
    """Some of I (identity), A (adjacency) and K (covariances)."""
    hidden_channels: int = 320
    """The width of the paper's encoder."""
    num_layers: int = 3
    """The depth of the paper's encoder."""
