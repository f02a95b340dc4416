"""From the odds of being a hidden link to the chance of being a link that the graph lacks.

The trees learn on a graph that lacks both the hidden links and the missing ones, and take only the
first for links. So on the whole graph their odds are too low, by up to half. They are scaled until
the chances add up to a tenth of all the links.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor
from torch.nn.functional import logsigmoid

from .candidates import Candidates, is_open
from .examples import FOLDS
from .products import Links
from .snapshot import Snapshot

_BEND = 4  # the higher, the nearer to 1 a chance stays in proportion to the odds
_SOURCES, _DRAWS = 400, 20_000
_LEAST, _MOST = -1.0, 2.0  # of the shift. A graph with few open pairs may allow none that adds up


def shifted(logits: Tensor, shift: float) -> Tensor:
    """Logits again, in the same order."""
    chances = logsigmoid(_BEND * (logits + shift)) / _BEND  # their logarithms
    return chances - (-chances.clamp(max=-1e-300).expm1()).log()


def fit_shift(snapshot: Snapshot, logits_of: Callable[[np.ndarray], Tensor]) -> float:
    """On a sample of the sources: all their candidates, and some of their other open pairs."""
    random, sides = np.random.RandomState(snapshot.view.seed), snapshot.sides
    sources = np.sort(random.permutation(np.flatnonzero(sides.counts))[:_SOURCES])
    near = Links(Candidates(snapshot).of(sources), snapshot.links.count, False)
    total = sides.counts[sources].sum()
    others = sides.drawn(random.choice(sources, _DRAWS, p=sides.counts[sources] / total), random)
    others = others[:, is_open(snapshot, others) & ~near.has(others)]
    logits = logits_of(np.concatenate([near.pairs, others], 1))[:, 0]
    weights = torch.ones_like(logits)
    weights[len(near.keys) :] = total / _DRAWS
    missing = snapshot.present.degrees[sources].sum() / (FOLDS - 1)

    def excess(shift: float) -> float:
        return float(shifted(logits, shift).sigmoid() @ weights) - missing

    if excess(_LEAST) >= 0 or excess(_MOST) <= 0:
        return _LEAST if excess(_LEAST) >= 0 else _MOST
    return brentq(excess, _LEAST, _MOST, xtol=1e-4)
