"""The flags of `transfer`. Imports no torch, so that --help is quick."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class TransferSettings:
    """Encoder and heads."""

    encoder: str = "v1"
    """The shipped encoder, a folder from `pretrain`, random, or none. Links need none."""
    finetune: bool = False
    """Train the encoder on the training labels before the heads."""
    no_trees: bool = False
    """For labels on nodes, leave out the forest and the boosted trees."""
    task: Literal["classes", "multilabel", "regression", "link"] | None = None
    """Otherwise the dataset's own, or guessed from y. With link, 15% of the links are held out."""
    new_only: bool = False
    """For links: learn and recommend only pairs that have no edge yet, even where links repeat."""

    def stored(self) -> dict[str, Any]:
        """Without an encoder that Python passed as a module."""
        return {n: v for n, v in vars(self).items() if n != "encoder" or isinstance(v, str)}
