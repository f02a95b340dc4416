"""The flags of `train`, its model and its optimiser. Imports no torch, so that --help is quick."""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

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
    """The number of layers. The default recipe's learned input comes before them."""
    hops: Annotated[int, _RECIPE] = 2
    """Covariances are built for this many hops. The paper's model has those for fewer too."""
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
    structure_weight: Annotated[float, _RECIPE] = 0.0
    """How much a node's degree weighs in the default recipe's input, where its features weigh 1."""
    residual_scale: Annotated[float, _RECIPE] = 0.0
    """How much a layer of the default recipe adds at first, where its learned input is 1."""
    dropout: Annotated[float, _RECIPE] = 0.5
    """Dropout after each layer."""
    input_dropout: Annotated[float, _RECIPE] = 0.0
    """Dropout on the features."""
    epochs: Annotated[int, _RECIPE] = 200
    """The one that is best on validation is kept."""
    lr: Annotated[float, _RECIPE] = 0.001
    """Adam's learning rate."""
    muon_lr: Annotated[float, _RECIPE] = 0.0
    """Muon's learning rate, for the residual layers' weights. With 0 they are left to Adam."""
    weight_decay: Annotated[float, _RECIPE] = 0.0
    """The L2 penalty."""
    warmup: Annotated[float, _RECIPE] = 0.0
    """The share of the epochs over which the learning rate rises from zero."""
    anneal: Annotated[bool, _RECIPE] = False
    """Lower the learning rate to zero along a cosine."""
    eval_every: Annotated[int, _RECIPE] = 1
    """Epochs between validations."""
    batch_size: Annotated[int, _RECIPE] = 128
    """The graphs in a step, or its labelled nodes. On nodes, 0 takes the whole graph."""
    smoothing: Annotated[bool, _RECIPE] = False
    """Smooth the outputs over the graph, as far as validation favours."""
    self_training: Annotated[float, _RECIPE] = 0.0
    """The weight of confident predictions as extra targets, for classes of nodes."""
    use_labels: Annotated[bool, _RECIPE] = False
    """Give each node the training labels of other nodes as features."""
    learned_input: tyro.conf.Suppress[bool] = False
    """Whether this is the default network, and not the paper's model. The recipe decides."""
    sampled: tyro.conf.Suppress[bool] = False
    """Whether steps take `batch_size` nodes and a sample of their neighbours. The data decide."""

    def __post_init__(self) -> None:
        least = {"epochs": 1, "eval_every": 1, "batch_size": 0}
        rates = "lr", "muon_lr", "weight_decay", "self_training"
        for name in *least, *rates, "structure_weight", "residual_scale":
            if not least.get(name, 0) <= getattr(self, name) < float("inf"):
                raise InputError(
                    f"--{name.replace('_', '-')} must be at least {least.get(name, 0)}"
                )
        if not 0 <= self.warmup <= 1:
            raise InputError("--warmup must be at least 0, and at most 1")

    @property
    def letters(self) -> str:
        """`operators`, as a model takes them."""
        return "".join(self.operators).replace(",", "").upper()

    @staticmethod
    def restored(stored: dict[str, Any]) -> "Settings":
        """From JSON, which may hold other things too. A setting that it lacks gets its default."""
        found = {each.name: stored[each.name] for each in fields(Settings) if each.name in stored}
        found["operators"] = tuple(found["operators"])
        return Settings(**found)


@dataclass(frozen=True)
class TrainOptions(RunOptions):
    """Runs, hardware and output."""

    recipe: Literal["default", "paper"] = "default"
    """The default network, whose settings are found on validation, or the paper's model."""
    precision: Literal["fp32", "tf32", "bf16"] = "fp32"
    """Of the matrix products in training. tf32 needs a GPU; bf16 a GPU or AVX-512 BF16."""
    cuda_graph: bool = False
    """Replay each step from a CUDA graph, which saves the time of its launches."""
