"""Headerless CSV files of numbers, read through the cache."""

from collections.abc import Iterator
from pathlib import Path
from zlib import error as ZlibError

import numpy as np
import pandas as pd
from torch import Tensor

from ...errors import InputError
from .cache import cached

_BLOCK_ROWS = 2**16


def read_numbers(
    path: Path, dtype: type, rows: int | None, cache: Path, mirrored: bool = False
) -> Tensor:
    """[rows, columns], read-only. An empty cell is NaN, which an integer table refuses.

    `mirrored` lists the rows a second time, for each edge's way back: ids swap places.
    """
    if not path.is_file():
        raise InputError(f"{path} is missing")

    def parse() -> Iterator[np.ndarray]:
        yield from _parse(path, dtype)
        if mirrored:
            yield from (b[:, ::-1] if dtype is np.int32 else b for b in _parse(path, dtype))

    table = cached(path, "-mirrored" * mirrored, np.dtype(dtype), parse, cache)
    if rows is not None and (found := len(table) // (1 + mirrored)) != rows:
        raise InputError(f"{path} has {found} rows, not {rows}: it was truncated or changed")
    return table


def narrowed(values: np.ndarray, dtype: type | np.dtype) -> np.ndarray:
    """Refuses an integer that would wrap around."""
    narrow = values.astype(dtype, copy=False)
    if narrow.dtype.kind == "i" and (is_changed := narrow != values).any():
        raise ValueError(f"the id {values[is_changed][0]} is out of range")
    return narrow


def _parse(path: Path, dtype: type) -> Iterator[np.ndarray]:
    is_integer = np.issubdtype(dtype, np.integer)
    try:
        # A blank line is a missing value in a table of floats with one column.
        with pd.read_csv(
            path,
            header=None,
            dtype=np.int64 if is_integer else dtype,
            skip_blank_lines=is_integer,
            chunksize=_BLOCK_ROWS,
        ) as tables:
            yield from (narrowed(table.to_numpy(), dtype) for table in tables)
    except pd.errors.EmptyDataError:
        yield np.empty((0, 1), dtype)
    except (OSError, EOFError, ValueError, OverflowError, ZlibError) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error
