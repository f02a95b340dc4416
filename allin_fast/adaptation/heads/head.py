"""What every kind of head can do. A head predicts the labels from a few feature groups."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from ...core.storage import Tensors
from ...distributed.partition import RowPartition

LABELS = "labels"  # the group that only a graph with known labels has
KINDS: dict[str, type["Head"]] = {}  # each subclass enters itself, so that files can name it


class Problem(NamedTuple):
    """What heads learn from. Targets are centred, and 0 where they are unknown.

    The stack judges a head on the held rows: `left_out` training rows, and then validation rows.
    """

    groups: Tensors  # with this rank's rows
    held: Tensors  # the same groups at the held rows, on every rank
    train: Tensor  # in random order, and beginning with those that are held
    targets: Tensor
    held_targets: Tensor
    left_out: int
    partition: RowPartition
    backend: str = "cpu"
    landmarks: int = 512  # the most that a kernel may use
    seed: int = 0


@dataclass(frozen=True)
class Head(ABC):
    """Its outputs are the targets' deviations from their training mean. Its fields are tensors."""

    kind: ClassVar[str]  # its name in a model's file
    takes_few_labels: ClassVar[bool] = False  # it may read `LABELS` even where those are few

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @classmethod
    @abstractmethod
    def fit(cls, names: list[str], problem: Problem, **options: Any) -> "Fitted | None":
        """On the groups with these names. None if this kind does not suit the problem."""

    @abstractmethod
    def __call__(self, rows: Tensor, backend: str) -> Tensor:
        """[rows, outputs], from its groups side by side."""

    @abstractmethod
    def slopes(self, rows: Tensor, directions: Tensor, backend: str) -> Tensor:
        """For explanations: the mean gradient of (outputs · directions) from 0 to these rows."""

    @abstractmethod
    def scaled(self, gains: Tensor) -> Self:
        """With each output multiplied by its gain."""

    def to(self, device: torch.device | str) -> Self:
        return replace(self, **{name: each.to(device) for name, each in vars(self).items()})


# A head, and its predictions for the held rows, each of which is made without that row's label.
Fitted = tuple[Head, Tensor]


@dataclass(frozen=True)
class Candidate:
    """A head to try."""

    head: type[Head]
    groups: list[str]
    options: dict[str, Any] = field(default_factory=dict)


def joined(groups: Tensors, names: list[str]) -> Tensor:
    return groups[names[0]] if len(names) == 1 else torch.cat([groups[n] for n in names], 1)
