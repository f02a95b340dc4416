"""Matrices that live in files, of which a process holds only the block of rows that it reads."""

import mmap
import warnings
import weakref
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile, gettempdir
from typing import IO

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .tensors import dense

BLOCK_ELEMENTS = 2**22
_maps: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()


def mapped(file: IO[bytes], offset: int, dtype: np.dtype, shape: Iterable[int]) -> Tensor:
    """Nothing may write to it. It outlives the file's name."""
    memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _maps.add(memory)
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors
        return torch.from_numpy(np.ndarray(tuple(shape), dtype, memory, offset))


def spilled(parts: Iterable[Tensor]) -> Tensor:
    """These blocks of rows as one matrix, in a temporary file that has no name."""
    try:
        with TemporaryFile() as file:
            rows = 0
            for part in parts:
                values = part.cpu().contiguous().numpy()
                file.write(values.data)
                rows += len(values)
            file.write(b"\0")  # an empty file cannot be mapped
            file.flush()
            return mapped(file, 0, values.dtype, (rows, *values.shape[1:]))
    except OSError as error:
        raise InputError(
            f"cannot write a temporary file in {gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more room."
        ) from error


def release() -> None:
    """Hands the pages that have been read back to the system's file cache."""
    if hasattr(mmap, "MADV_DONTNEED"):  # not on Windows
        for memory in list(_maps):
            memory.madvise(mmap.MADV_DONTNEED)


def spans(count: int, width: int, elements: int | None = None) -> Iterator[slice]:
    """Blocks of `count` rows of this width, and at least one. Each is released after its turn."""
    step = max(1, (elements or BLOCK_ELEMENTS) // max(1, width))
    for start in range(0, max(1, count), step):
        yield slice(start, min(count, start + step))
        release()


def within(ascending: Tensor, rows: slice) -> slice:
    """Where those of the sorted row numbers lie that are in this block."""
    return slice(*torch.searchsorted(ascending, ascending.new_tensor([rows.start, rows.stop])))


def blocks(matrix: Tensor) -> Iterator[Tensor]:
    return (matrix[rows] for rows in spans(len(matrix), matrix.shape[1:].numel()))


def loaded(matrix: Tensor) -> Tensor:
    """A copy in memory, of a slice of columns too."""
    out = torch.from_numpy(np.empty_like(matrix.numpy(), order="C"))  # numpy asks for huge pages
    for rows in spans(len(matrix), matrix.stride(0)):
        out[rows] = matrix[rows]
    return out


def taken(matrix: Tensor, rows: Tensor) -> Tensor:
    """matrix[rows], read in the order of the file."""
    if matrix.is_sparse or not matrix.is_cpu:
        return dense(matrix.index_select(0, rows))
    (ascending, order), out = rows.sort(), matrix.new_empty(len(rows), *matrix.shape[1:])
    for span in spans(len(matrix), matrix.shape[1:].numel()):
        found = within(ascending, span)
        out[order[found]] = matrix[ascending[found]]
    return out
