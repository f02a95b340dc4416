"""Gradient-boosted trees, by LightGBM, with one setting for all data."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

if TYPE_CHECKING:
    from lightgbm import Booster

_PATIENCE = 30
_SETTINGS = {
    "num_leaves": 31,
    "lambda_l2": 10,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def boosted(
    x: np.ndarray,
    y: np.ndarray,
    rounds: int,
    seed: int,
    is_valid: np.ndarray | None = None,
    offsets: np.ndarray | None = None,
    **settings: Any,
) -> "Booster":
    """Stops early on the rows `is_valid`. The trees learn what to add to `offsets`."""
    import lightgbm  # it takes a second

    def rows(at: Any) -> "lightgbm.Dataset":
        return lightgbm.Dataset(x[at], y[at], init_score=None if offsets is None else offsets[at])

    settings |= {"seed": seed % 2**31, "num_threads": torch.get_num_threads()}
    settings |= _SETTINGS | {"min_data_in_leaf": int(np.clip(len(y) // 50, 2, 40))}
    if is_valid is None or is_valid.all() or not is_valid.any():
        return lightgbm.train(settings, rows(slice(None)), rounds)
    stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
    return lightgbm.train(settings, rows(~is_valid), rounds, [rows(is_valid)], callbacks=[stopping])


def outputs(trees: "Booster", x: np.ndarray) -> np.ndarray:
    """[rows, outputs]: logits, or values."""
    found = trees.predict(x, raw_score=True, num_threads=torch.get_num_threads()) if len(x) else []
    return np.reshape(found, (len(x), trees.num_model_per_iteration()))
