"""The flags of `train`, its model and its optimiser. Imports no torch, so that --help is quick."""

from dataclasses import dataclass
from typing import Annotated, Literal

import tyro

from ..errors import InputError
from ..pipeline.options import RunOptions

_RECIPE = tyro.conf.arg(help_behavior_hint="(default: from --recipe)")


@dataclass(frozen=True)
class Settings:
    """Model and optimiser. The values here are the recipe `paper`."""

    hidden_channels: Annotated[int, _RECIPE] = 320
    """The width of every layer."""
    num_layers: Annotated[int, _RECIPE] = 3
    """The number of layers."""
    hops: Annotated[int, _RECIPE] = 2
    """Covariances are built for this many hops, and for none."""
    projection_dim: Annotated[int | None, _RECIPE] = 512
    """The width of the random projection. None gives the expected operator."""
    combine: Annotated[Literal["concat", "sum", "shared"], _RECIPE] = "concat"
    """How a layer joins its operators' outputs."""
    scale: Annotated[Literal["frobenius", "none", "whitened"], _RECIPE] = "frobenius"
    """How each covariance is normalised."""
    operators: Annotated[tuple[str, ...], _RECIPE] = ("I", "A", "K")
    """Some of I (identity), A (adjacency) and K (covariances)."""
    edge_operators: Annotated[bool, _RECIPE] = False
    """Add covariances of the edge features."""
    walk_length: Annotated[int, _RECIPE] = 16
    """The width of the structural encoding."""
    dropout: Annotated[float, _RECIPE] = 0.5
    """Dropout after each layer."""
    input_dropout: Annotated[float, _RECIPE] = 0.0
    """Dropout on the features."""
    epochs: Annotated[int, _RECIPE] = 200
    """The one that is best on validation is kept."""
    lr: Annotated[float, _RECIPE] = 0.001
    """Adam's learning rate."""
    weight_decay: Annotated[float, _RECIPE] = 0.0
    """Adam's L2 penalty."""
    anneal: Annotated[bool, _RECIPE] = False
    """Lower the learning rate to zero along a cosine."""
    eval_every: Annotated[int, _RECIPE] = 1
    """Epochs between validations."""
    batch_size: Annotated[int, _RECIPE] = 128
    """Graphs in a batch, for labels on graphs."""
    smoothing: Annotated[bool, _RECIPE] = False
    """Smooth the outputs over the graph, as far as validation favours."""
    self_training: Annotated[float, _RECIPE] = 0.0
    """The weight of confident predictions as extra targets, for classes of nodes."""
    use_labels: bool = False
    """Give each node the training labels of other nodes as features."""

    def __post_init__(self) -> None:
        least = {"epochs": 1, "eval_every": 1, "batch_size": 1}
        for name in *least, "lr", "weight_decay", "self_training":
            if not least.get(name, 0) <= getattr(self, name) < float("inf"):
                raise InputError(
                    f"--{name.replace('_', '-')} must be at least {least.get(name, 0)}"
                )


@dataclass(frozen=True)
class TrainOptions(RunOptions):
    """Runs, hardware and output."""

    recipe: Literal["default", "paper"] = "default"
    """Where the model's and the optimiser's defaults come from."""
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    """Of the matrix products in training. tf32 needs a GPU; bf16 a GPU or AVX-512 BF16."""
    cuda_graph: bool = False
    """Replay each step from a CUDA graph, which saves the time of its launches."""
