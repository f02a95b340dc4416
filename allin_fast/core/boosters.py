"""LightGBM's boosted trees: fitting them repeatably, and storing them with no pickle."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .progress import counter

if TYPE_CHECKING:
    from lightgbm import Booster


def boosted(
    x: np.ndarray,
    y: np.ndarray,
    rounds: int,
    seed: int,
    is_valid: np.ndarray | None,
    offsets: np.ndarray | None,
    patience: int,
    weights: Any = None,
    **settings: Any,
) -> "Booster":
    """Stops early on the rows `is_valid`. The trees learn what to add to `offsets`."""
    import lightgbm

    def rows(at: Any) -> "lightgbm.Dataset":
        weight, start = (None if each is None else each[at] for each in (weights, offsets))
        return lightgbm.Dataset(x[at], y[at], weight=weight, init_score=start)

    settings |= {"seed": seed % 2**31, "num_threads": torch.get_num_threads()}
    settings |= {"deterministic": True, "force_col_wise": True, "verbosity": -1}
    with counter("boosting", "round") as bar:
        calls: list[Any] = [lambda _: bar.update()]
        if is_valid is None or is_valid.all() or not is_valid.any():
            return lightgbm.train(settings, rows(slice(None)), rounds, callbacks=calls)
        calls.append(lightgbm.early_stopping(patience, verbose=False))
        return lightgbm.train(settings, rows(~is_valid), rounds, [rows(is_valid)], callbacks=calls)


def objective(task: str, width: int, metric: str) -> dict[str, Any]:
    """LightGBM's settings for one column of labels, of which classes have `width` outputs."""
    if width > 2:
        return {"objective": "multiclass", "num_class": width}
    return {"objective": "binary" if task != "regression" else "l1" if metric == "mae" else "l2"}


def outputs(trees: "Booster", x: np.ndarray) -> np.ndarray:
    """[rows, outputs]: logits, or values."""
    found = trees.predict(x, raw_score=True, num_threads=torch.get_num_threads()) if len(x) else []
    return np.reshape(found, (len(x), trees.num_model_per_iteration()))


def as_tensor(booster: "Booster") -> Tensor:
    return torch.frombuffer(bytearray(booster.model_to_string().encode()), dtype=torch.uint8)


def from_tensor(text: Tensor) -> "Booster":
    from lightgbm import Booster  # it takes a second to import

    return Booster(model_str=text.cpu().numpy().tobytes().decode())
