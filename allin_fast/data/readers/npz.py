"""Arrays in an .npz file: a user's own graph, or one of OGB's binary sets."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np
from numpy.lib import format as npy
from torch import Tensor

from ...core.memmap import BLOCK_ELEMENTS
from ...errors import InputError
from ..dataset import Dataset
from .arrays import KNOWN, from_arrays
from .cache import cached
from .numeric_csv import narrowed


def read_arrays(path: Path, names: tuple[str, ...]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Those of `names` that the file holds, and the names of its other arrays. Runs no code."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            others = [name for name in file if name not in names]
            return {name: file[name] for name in names if name in file}, others
    except (OSError, ValueError, EOFError, BadZipFile, ZlibError) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}") from error


def map_array(path: Path, name: str, dtype: type, cache: Path) -> Tensor:
    """One array, read-only, streamed into the cache and never held whole."""

    def header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
        is_short = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)

    def parse() -> Iterator[np.ndarray]:
        yield np.empty(0, dtype)
        with ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            stored = header(file)[2]
            while content := file.read(BLOCK_ELEMENTS * stored.itemsize):
                yield narrowed(np.frombuffer(content, stored), dtype)

    try:
        with ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
            shape, is_column_major, _ = header(file)
        flat = cached(path, f"-{name}", np.dtype(dtype), parse, cache)
        return flat.view(shape[::-1]).t() if is_column_major else flat.view(shape)
    except KeyError as error:
        raise InputError(f"{path} has no array {name!r}") from error
    except (OSError, ValueError, EOFError, RuntimeError, BadZipFile, ZlibError) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}") from error


def read_npz(path: Path, with_features: bool, task: str | None = None) -> Dataset:
    stored, others = read_arrays(path, KNOWN)
    for name in others:
        absent = [known for known in KNOWN if known not in stored]
        if meant := get_close_matches(name.lower(), absent, n=1, cutoff=0.75):
            raise InputError(f"{path} has an array {name!r}. Should it be named {meant[0]!r}?")
    return from_arrays(str(path), stored, with_features, task)
