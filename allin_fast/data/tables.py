"""Headerless CSV files of numbers, read through a cache that notices a changed file."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from uuid import uuid4
from zlib import error as ZlibError

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import InputError

_CACHE_FORMAT = "1"
_WORTH_CACHING = 2**20  # bytes
log = logging.getLogger(__name__)


def read_numbers(path: Path, dtype: type, rows: int | None, cache: Path) -> Tensor:
    """[rows, columns]. An empty cell is NaN, which an integer table refuses."""
    if not path.is_file():
        raise InputError(f"{path} is missing")
    is_small = path.stat().st_size < _WORTH_CACHING
    table = _parse(path, dtype) if is_small else _cached(path, dtype, cache)
    if rows is not None and len(table) != rows:
        raise InputError(f"{path} has {len(table)} rows, not {rows}: it was truncated or changed")
    return table


def _parse(path: Path, dtype: type) -> Tensor:
    try:
        # A blank line is a missing value in a table of floats with one column.
        table = pd.read_csv(path, header=None, dtype=dtype, skip_blank_lines=dtype is np.int64)
    except pd.errors.EmptyDataError:
        return torch.from_numpy(np.empty((0, 1), dtype))
    except (OSError, EOFError, ValueError, OverflowError, ZlibError) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error
    return torch.from_numpy(table.to_numpy().copy(order="C"))


def _cached(path: Path, dtype: type, cache: Path) -> Tensor:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    stamp = {"format": _CACHE_FORMAT, "sha256": digest, "dtype": dtype.__name__}
    stored = cache / f"{path.parent.name}-{path.name}.safetensors"
    with suppress(FileNotFoundError, SafetensorError), safe_open(stored, "pt") as file:
        if file.metadata() == stamp:
            return file.get_tensor("table")
    table, draft = _parse(path, dtype), cache / f"{uuid4().hex}.partial"
    try:
        cache.mkdir(exist_ok=True)
        save_file({"table": table}, draft, stamp)
        draft.replace(stored)
    except (OSError, SafetensorError) as error:
        log.warning("%s is not cached, so it will be parsed again next time: %s", path.name, error)
        with suppress(OSError):
            draft.unlink()
    return table
