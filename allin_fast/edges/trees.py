"""The trees' one setting, for all data."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..core import boosters

if TYPE_CHECKING:
    from lightgbm import Booster

_PATIENCE = 30
_SETTINGS = {"num_leaves": 31, "lambda_l2": 10, "feature_fraction": 0.4, "max_bin": 63}


def boosted(
    x: np.ndarray,
    y: np.ndarray,
    rounds: int,
    seed: int,
    is_valid: np.ndarray | None = None,
    offsets: np.ndarray | None = None,
    **settings: Any,
) -> "Booster":
    settings = _SETTINGS | {"min_data_in_leaf": int(np.clip(len(y) // 50, 2, 40))} | settings
    return boosters.boosted(x, y, rounds, seed, is_valid, offsets, _PATIENCE, **settings)
