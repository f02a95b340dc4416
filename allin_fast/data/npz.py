"""A user's own graph, from arrays in an .npz file."""

from difflib import get_close_matches
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .dataset import Dataset, Split

_MASKS = "train_mask", "val_mask", "test_mask"
_KNOWN = "edge_index", "x", "y", "edge_weight", "edge_attr", *_MASKS


def read_arrays(path: Path, names: tuple[str, ...]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Those of `names` that the file holds, and the names of its other arrays. Runs no code."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            others = [name for name in file if name not in names]
            return {name: file[name] for name in names if name in file}, others
    except (OSError, ValueError, EOFError, BadZipFile, ZlibError) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}") from error


def read_npz(path: Path, with_features: bool) -> Dataset:
    stored, others = read_arrays(path, _KNOWN)
    for name in others:
        absent = [known for known in _KNOWN if known not in stored]
        if meant := get_close_matches(name.lower(), absent, n=1, cutoff=0.75):
            raise InputError(f"{path} has an array {name!r}. Should it be named {meant[0]!r}?")
    for name in "edge_index", "y":
        if name not in stored:
            raise InputError(f"{path} has no array {name!r}, only {[*stored, *others]}")
    arrays = {name: _tensor(path, name, array) for name, array in stored.items()}

    y = arrays["y"]
    is_regression = y.is_floating_point()
    if y.dim() not in (1, 2) or (y.dim() == 2 and y.shape[1] != 1 and not is_regression):
        raise InputError(f"{path}: y must hold one class for each node, not {list(y.shape)}")
    x = _features(arrays.get("x"))
    weights = arrays.get("edge_weight")
    return Dataset(
        name=path.name,
        num_nodes=len(y if x is None or x.dim() != 2 else x),
        edge_index=arrays["edge_index"],
        y=_features(y) if is_regression else y.flatten(),  # type: ignore[arg-type]
        task="regression" if is_regression else "classes",
        metric="rmse" if is_regression else "acc",
        x=x if with_features else None,
        edge_attr=_features(arrays.get("edge_attr")) if with_features else None,
        edge_weight=None if weights is None else torch.atleast_1d(weights.double().squeeze()),
        splits=_splits(path, arrays, len(y)),
    )


def _tensor(path: Path, name: str, array: np.ndarray) -> Tensor:
    """In int64 or float64 of this machine's byte order, whatever it was saved in."""
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path}: {name} must hold numbers, not {array.dtype}")
    if array.dtype.kind != "f":
        return torch.from_numpy(array.astype(np.int64))
    return torch.from_numpy(array.astype(np.float32 if array.itemsize <= 4 else np.float64))


def _features(values: Tensor | None) -> Tensor | None:
    """A user's integers are numbers here, not category codes."""
    if values is None:
        return None
    values = values if values.is_floating_point() else values.double()
    return values[:, None] if values.dim() == 1 else values


def _splits(path: Path, arrays: dict[str, Tensor], rows: int) -> list[Split]:
    """Masks of shape [n, k] are k splits. Without train_mask, training takes the rest."""
    masks = {}
    for name in _MASKS:
        if (mask := arrays.get(name)) is None:
            continue
        if mask.dim() not in (1, 2) or len(mask) != rows or ((mask != 0) & (mask != 1)).any():
            raise InputError(f"{path}: {name} must hold True or False for each of {rows} nodes")
        masks[name] = mask.reshape(rows, -1).bool()
    if not masks:
        return []
    if len({mask.shape[1] for mask in masks.values()} - {1}) > 1:
        raise InputError(f"{path}: the masks hold different numbers of splits")
    valid, test = (masks.get(name, torch.zeros(rows, 1, dtype=torch.bool)) for name in _MASKS[1:])
    return splits_from_masks(masks.get("train_mask", ~(valid | test)), valid, test)


def splits_from_masks(*masks: Tensor) -> list[Split]:
    columns = torch.broadcast_tensors(*(mask.reshape(len(mask), -1) for mask in masks))
    return [
        Split._make(mask[:, i].nonzero()[:, 0] for mask in columns)
        for i in range(columns[0].shape[1])
    ]
