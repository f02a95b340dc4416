"""A user's own graph, from arrays in an .npz file."""

from difflib import get_close_matches
from pathlib import Path
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from ..errors import InputError
from .arrays import KNOWN, from_arrays
from .dataset import Dataset


def read_arrays(path: Path, names: tuple[str, ...]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Those of `names` that the file holds, and the names of its other arrays. Runs no code."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            others = [name for name in file if name not in names]
            return {name: file[name] for name in names if name in file}, others
    except (OSError, ValueError, EOFError, BadZipFile, ZlibError) as error:
        raise InputError(f"{path} cannot be read as an .npz file: {error}") from error


def read_npz(path: Path, with_features: bool, task: str | None = None) -> Dataset:
    stored, others = read_arrays(path, KNOWN)
    for name in others:
        absent = [known for known in KNOWN if known not in stored]
        if meant := get_close_matches(name.lower(), absent, n=1, cutoff=0.75):
            raise InputError(f"{path} has an array {name!r}. Should it be named {meant[0]!r}?")
    return from_arrays(str(path), stored, with_features, task)
