"""The flags of `transfer`. Imports no torch, so that --help is quick."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import InputError

SHIPPED_ENCODER = "v1"


@dataclass(frozen=True)
class TransferSettings:
    """The model."""

    preset: Literal["default", "best"] = "default"
    """For nodes and graphs, best adds trained networks, and takes minutes instead of seconds."""
    time_limit: float | None = None
    """With --preset best: the seconds after which each fit stops training."""
    encoder: str = "auto"
    """v1 (shipped), a folder from `pretrain`, random, or none. auto takes v1 only to fine-tune."""
    finetune: bool = False
    """Train the encoder on the training labels before the heads."""
    no_trees: bool = False
    """For labels on nodes, leave out the forest and the boosted trees."""
    task: Literal["classes", "multilabel", "regression", "link"] | None = None
    """Otherwise the dataset's own, or guessed from y. With link, 15% of the links are held out."""
    new_only: bool = False
    """For links: learn and recommend only pairs that have no edge yet, even where links repeat."""

    def __post_init__(self) -> None:
        if self.preset not in ("default", "best"):
            raise InputError(f"--preset is default or best, not {self.preset!r}")
        if self.time_limit is None:
            return
        if self.preset != "best":
            raise InputError("--time-limit is for --preset best")
        if not isinstance(self.time_limit, int | float) or not 0 < self.time_limit < math.inf:
            raise InputError("--time-limit must be a number of seconds above 0")

    @property
    def for_heads(self) -> str:
        """The encoder that they see."""
        if self.encoder != "auto":
            return self.encoder
        return SHIPPED_ENCODER if self.finetune else "none"

    @property
    def asks_for_encoder(self) -> bool:
        """The shipped one also stands for that of the embeddings, so any model may name it."""
        return self.finetune or self.encoder not in ("auto", SHIPPED_ENCODER, "none")

    def stored(self) -> dict[str, Any]:
        """Without an encoder that Python passed as a module, or a preset that is the default."""
        found = {n: v for n, v in vars(self).items() if n != "encoder" or isinstance(v, str)}
        return {n: v for n, v in found.items() if (n, v) != ("preset", "default")}
