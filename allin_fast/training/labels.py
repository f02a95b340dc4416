"""Known labels as input. A step hides some, and learns to predict those from the rest."""

from collections.abc import Callable

from torch import Tensor, nn

from ..ops.backends import kernels
from .settings import Settings

LABEL_HOPS = 4
# One step in so many hides all the labels, as a graph that is new to the model will. Without
# features such a step has nothing to learn from, and only throws the optimiser off.
UNLABELLED_EVERY = 10


def label_folds(settings: Settings) -> int:
    """One in so many training labels is hidden at each step, and is the target."""
    return 3 if settings.learned_input else 6


def label_columns(settings: Settings, outputs: int) -> int:
    return settings.use_labels * outputs * (LABEL_HOPS + settings.learned_input)


def label_hops(
    labels: Tensor, adjacent: Callable[[Tensor], Tensor], backend: str, are_classes: bool
) -> Tensor:
    """[Y | A Y | … | A⁴ Y], for a Y that has zeros where a label is hidden or unknown."""
    hops = [labels]
    for _ in range(LABEL_HOPS):
        hops.append(adjacent(hops[-1]))
    joined = kernels(backend).empty(len(labels), len(hops) * labels.shape[1], labels)
    for hop, target in zip(hops, joined.chunk(len(hops), 1), strict=True):
        nn.functional.normalize(hop, out=target) if are_classes else target.copy_(hop)
    return joined
