"""OGB's splits that are pickles. Nothing but arrays is let out of them."""

import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from ...errors import InputError
from ..labels import Split
from ..links import Pairs

WHOLE_SPLIT = "split_dict.pt"  # which OGB prefers to a file for each part
Value = TypeVar("Value")


def read_rows(folder: Path) -> Split:
    def rows(stored: Any) -> Split:
        return Split._make(torch.as_tensor(stored[part]).long().flatten() for part in Split._fields)

    return _read(folder / WHOLE_SPLIT, rows)


def read_pairs(folder: Path) -> list[Pairs]:
    """For training, validation and testing."""
    if (path := folder / WHOLE_SPLIT).is_file():
        return _read(path, lambda stored: [_pairs(part, stored[part]) for part in Split._fields])
    return [_read(folder / f"{part}.pt", partial(_pairs, part)) for part in Split._fields]


def _pairs(part: str, stored: dict[str, Any]) -> Pairs:
    arrays = {name: torch.as_tensor(values).long() for name, values in stored.items()}
    if "edge" in arrays:
        links = arrays["edge"].T
        return links, links[:, :0] if part == "train" else arrays["edge_neg"].T
    source = arrays["source_node"]
    links = torch.stack([source, arrays["target_node"]])
    others = source[:, None][:, :0] if part == "train" else arrays["target_node_neg"]
    return links, torch.stack([source[:, None].expand_as(others), others]).flatten(1)


def _read(path: Path, interpret: Callable[[Any], Value]) -> Value:
    rebuild = np.empty(0).__reduce__()[0]
    names = [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    dtypes = [type(np.dtype(code)) for code in "?bBhHiIlLqQefd"]
    try:
        with torch.serialization.safe_globals([*names, np.ndarray, np.dtype, *dtypes]):  # type: ignore[list-item]
            return interpret(torch.load(path, weights_only=True))
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is damaged, or holds more than arrays") from error
    except (OSError, EOFError, RuntimeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is missing, truncated or damaged: {error!r}") from error
