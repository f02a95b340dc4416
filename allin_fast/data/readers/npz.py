"""Arrays in an .npz file: a user's own graph, or one of OGB's binary sets."""

from collections.abc import Iterator
from difflib import get_close_matches
from io import BytesIO
from math import prod
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
from numpy.lib import format as npy
from scipy.sparse import csr_array
from torch import Tensor

from ...core.limits import MOST_ARRAY_COLUMNS
from ...core.memmap import BLOCK_ELEMENTS
from ...core.memory import require_memory
from ...errors import InputError
from ..dataset import Dataset
from .arrays import KNOWN, from_arrays
from .cache import cached
from .numeric_csv import narrowed

_SPARSE = "x_data", "x_indices", "x_indptr", "x_shape"  # x as SciPy's CSR arrays
_PAIRS = "edge_index", "edge_label_index"  # these have a column for each edge
_HEADER_BYTES = 2**16  # NumPy reads no longer header


def read_arrays(path: Path, names: tuple[str, ...]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Those of `names` that the file holds, and the names of its other arrays. Runs no code."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            _check_sizes(path, file.zip, names)
            others = [name for name in file if name not in names]
            return {name: file[name] for name in names if name in file}, others
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, BadZipFile, ZlibError) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}") from error


def map_array(path: Path, name: str, dtype: type, cache: Path) -> Tensor:
    """One array, read-only, streamed into the cache and never held whole."""

    def parse() -> Iterator[np.ndarray]:
        yield np.empty(0, dtype)
        with ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            stored = _header(file)[2]
            while content := file.read(BLOCK_ELEMENTS * stored.itemsize):
                yield narrowed(np.frombuffer(content, stored), dtype)

    try:
        with ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            shape, is_column_major, _ = _header(file)
        flat = cached(path, f"-{name}", np.dtype(dtype), parse, cache)
        return flat.view(shape[::-1]).t() if is_column_major else flat.view(shape)
    except KeyError as error:
        raise InputError(f"{path} has no array {name!r}") from error
    except (OSError, ValueError, EOFError, RuntimeError, BadZipFile, ZlibError) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}") from error


def read_npz(path: Path, with_features: bool, task: str | None = None) -> Dataset:
    stored: dict[str, Any]
    stored, others = read_arrays(path, (*KNOWN, *_SPARSE))
    if parts := {name: stored.pop(name) for name in _SPARSE if name in stored}:
        if "x" in stored:
            raise InputError(f"{path} has both x and {next(iter(parts))}. Keep one of the two.")
        stored["x"] = _sparse(path, parts)
    for name in others:
        absent = [known for known in KNOWN if known not in stored]
        if meant := get_close_matches(name.lower(), absent, n=1, cutoff=0.75):
            raise InputError(f"{path} has an array {name!r}. Should it be named {meant[0]!r}?")
    return from_arrays(str(path), stored, with_features, task)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_short = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)


def _check_sizes(path: Path, archive: Any, names: tuple[str, ...]) -> None:
    """NumPy sets aside what a header claims before it reads a byte."""
    needed = 0
    for member in archive.infolist():
        if (name := member.filename.removesuffix(".npy")) not in names:
            continue
        with archive.open(member) as file:
            shape, _, dtype = _header(BytesIO(file.read(_HEADER_BYTES)))
        if name not in _PAIRS:
            _check_columns(path, name, prod(shape[1:]))
        if min(shape, default=0) < 0 or (
            prod(shape) * dtype.itemsize > member.file_size and not dtype.hasobject
        ):
            raise InputError(f"{path} is damaged: {name} claims the shape {shape}, but holds less")
        # Each array is copied once, and the rows of one without columns are nodes all the same.
        copied = 4 if dtype.kind == "f" and dtype.itemsize <= 4 else 8
        needed += max([prod(shape), *shape]) * (dtype.itemsize + copied)
    advice = "If x is mostly zeros, store it as x_data, x_indices, x_indptr and x_shape."
    require_memory(needed, f"reading {path}", advice)


def _check_columns(path: Path, name: str, columns: int) -> None:
    if columns > MOST_ARRAY_COLUMNS:
        raise InputError(
            f"{path}: {name} claims {columns:,} columns, but the limit is {MOST_ARRAY_COLUMNS:,}"
        )


def _sparse(path: Path, parts: dict[str, np.ndarray]) -> csr_array:
    """In float32 or float64, with each row's columns in order and named once."""
    if absent := [name for name in _SPARSE if name not in parts]:
        raise InputError(f"{path} has {next(iter(parts))}, so it needs {', '.join(absent)} too")
    for name, array in parts.items():
        kinds, held = ("biuf", "numbers") if name == "x_data" else ("iu", "integers")
        if array.ndim != 1 or array.dtype.kind not in kinds:
            raise InputError(f"{path}: {name} must be a list of {held}")
    data, indices, indptr, shape = (parts[name] for name in _SPARSE)
    if len(shape) != 2 or shape[0] != len(indptr) - 1:
        raise InputError(f"{path}: x_shape must be [rows, columns], with x_indptr one longer")
    _check_columns(path, "x_shape", int(shape[1]))
    indices, indptr = indices.astype(np.int64), indptr.astype(np.int64)
    data = data.astype(np.float32 if data.dtype.kind == "f" and data.itemsize <= 4 else np.float64)
    try:
        # SciPy drops the values past the last row, and checks no order if there are none before.
        if indptr[-1:].tolist() != [len(data)] or (indptr[1:] < indptr[:-1]).any():
            raise ValueError("x_indptr must rise to the length of x_data")
        matrix = csr_array((data, indices, indptr), shape=tuple(shape.tolist()))
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"{path}: x is no valid CSR matrix: {error}") from error
    matrix.sum_duplicates()
    return matrix
