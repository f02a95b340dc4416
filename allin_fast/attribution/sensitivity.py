"""A model made linear about its inputs, so that a node's score is a sum over its causes."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from torch import Tensor

from ..tasks.predictions import Predictions


class Sensitivity(NamedTuple):
    """Of one node's score."""

    slopes: Tensor  # [n, d], for the scaled features of every node
    labels: float  # the effect of all known labels
    structure: float  # that of degrees, walks and the edges' own features
    by_label: Tensor | None = None  # [n], each node's part in `labels`, where it can be traced
    by_codes: Tensor | None = None  # the effect of its category, in each column that has many


class Linearised(Protocol):
    predictions: Predictions

    def sensitivities(self, rows: Tensor, directions: Tensor) -> Iterator[Sensitivity]:
        """For each row in turn. Its score is its outputs times its direction, [rows, outputs]."""
