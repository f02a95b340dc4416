"""TF-IDF for a bag of words that arrives as columns, of counts or of 0 and 1."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..core.tensors import sum_by
from ..distributed.ranks import Ranks

_SPARSE_DENSITY, _SPARSE_WIDTH = 0.1, 200


def is_bag_of_words(filled: int, rows: int, columns: int) -> bool:
    """Such features are held as a sparse matrix."""
    return columns >= _SPARSE_WIDTH and filled < _SPARSE_DENSITY * rows * columns


class WordWeights(NamedTuple):
    """A count's weight is the root of its TF-IDF, in units of its column's usual count. With the
    whole IDF, tasks that turn on a few common words lose as much as others gain.

    A column with negative values holds no counts, and stays as it is.
    """

    powers: Tensor
    gains: Tensor

    @staticmethod
    def fit(x: Tensor, ranks: Ranks) -> "WordWeights":
        """From each rank's rows, as a sparse tensor."""
        columns, values = x.indices()[1], x.values().double()
        terms = torch.stack([values != 0, values < 0, values.abs().sqrt()], 1)
        filled, negative, roots = ranks.sum(sum_by(columns, terms, x.shape[1])).T
        is_count = (negative == 0) & (filled > 0)
        rarity = (1 + (ranks.sum(torch.tensor(len(x))) / (1 + filled)).log()).sqrt()
        rarity /= (rarity * filled)[is_count].sum() / filled[is_count].sum()  # as the others weigh
        gains = (rarity * filled / roots).where(is_count, 1)
        return WordWeights(torch.where(is_count, 0.5, 1), gains.float())

    def apply(self, x: Tensor) -> Tensor:
        """Sparse, with rows of length 1."""
        columns, values = x.indices()[1], x.values()
        weighted = values.abs().pow_(self.powers[columns]).copysign_(values) * self.gains[columns]
        values.copy_(weighted)
        return with_unit_rows(x)


def with_unit_rows(x: Tensor) -> Tensor:
    """Sparse, and changed in place. A document's length says little about its subject."""
    rows, values = x.indices()[0], x.values()
    lengths = sum_by(rows, values.double().square(), len(x)).sqrt_()
    values.copy_(values / lengths[rows].clamp(min=1e-12))
    return x
