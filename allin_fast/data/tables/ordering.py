"""Whether many different whole numbers are the codes of classes, or amounts such as ages."""

from typing import Any

import numpy as np
import pandas as pd

_MOST_COLUMNS, _CHANCE = 64, 6  # standard errors
_APART = 2.5  # deviations between the rows of one number and those of the next


def are_codes(labels: pd.Series, features: Any) -> bool:
    """`labels` are under their row numbers in `features`, which may be sparse, or None.

    Rows with near amounts have like features, and rows with near codes do not. Where the features
    tell nothing, codes are known by counting from 0 or 1, with no smooth rise and fall in number.
    """
    numbers, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    is_counter = numbers[0] in (-1, 0, 1) and len(numbers) > 0.9 * (numbers[-1] - numbers[0])
    if features is not None and labels.index.max() < features.shape[0]:
        rows = features[labels.index.to_numpy()]
        if rows.shape[1] > _MOST_COLUMNS:
            rows = rows if hasattr(rows, "nnz") else np.nan_to_num(rows)
            rows = rows @ np.random.RandomState(0).randn(rows.shape[1], _MOST_COLUMNS)
        rows = pd.DataFrame(rows.toarray() if hasattr(rows, "nnz") else rows).rank().fillna(0)
        means = rows.groupby(codes).mean().to_numpy() - rows.mean().to_numpy()
        within = ((rows - rows.mean() - means[codes]) ** 2).sum().to_numpy()
        means = means / np.sqrt(within / (len(rows) - len(numbers)) + 1e-9)
        between = counts @ means**2 / (len(numbers) - 1)  # 1 if a column tells nothing
        if (tells := between > 1 + _CHANCE * (2 / len(numbers)) ** 0.5).any():
            noise, means = tells.sum() / counts, means[:, tells]
            spread = ((means**2).sum(1) - noise).mean()
            steps = ((np.diff(means, axis=0) ** 2).sum(1) - noise[1:] - noise[:-1]).mean()
            return bool(steps > spread or (is_counter and steps > _APART**2))
    deviations = counts - counts.mean()
    return bool(is_counter and (np.diff(deviations) ** 2).sum() >= (deviations**2).sum())
