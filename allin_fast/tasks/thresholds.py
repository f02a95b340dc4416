"""Choosing among classes when some are rare."""

from collections.abc import Callable

import torch
from torch import Tensor

from .metrics import measure


def decision_offsets(logits: Tensor, encoded: Tensor, metric: str) -> Tensor:
    """What to add to the logits before taking the largest. Zero is best for accuracy."""
    classes = logits.shape[1]
    candidates, counts = [torch.zeros(classes)], encoded.bincount(minlength=classes)
    if metric == "acc":
        return candidates[0]
    if classes == 2:  # thresholds among the rarer class's own scores
        rare = int(counts.argmin())
        margins = (logits[:, rare] - logits[:, 1 - rare])[encoded == rare]
        cuts = margins.quantile(torch.linspace(0, 0.8, 17)) - 1e-3 if len(margins) else margins
        candidates += [-cut * (torch.arange(2) == rare) for cut in cuts]
    else:
        candidates += [-power * (counts + 1).log() for power in (0.25, 0.5, 1)]
    judge: Callable[[Tensor], float] = (
        (lambda guess: measure("f1", encoded, guess) or 0.0)
        if metric == "f1"
        else (lambda guess: _matthews(encoded, guess, classes))
    )
    return max(candidates, key=lambda offsets: judge((logits + offsets).argmax(1)))


def _matthews(truth: Tensor, guess: Tensor, classes: int) -> float:
    """Matthews' correlation, or 0 where either side has one class."""
    a, b = (each.bincount(minlength=classes).double() / len(truth) for each in (truth, guess))
    spread = float((1 - a @ a) * (1 - b @ b))
    return float((truth == guess).double().mean() - a @ b) / spread**0.5 if spread > 0 else 0.0
