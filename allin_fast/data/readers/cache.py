"""A matrix parsed once, a block at a time, into a safetensors file that is then mapped."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4
from zlib import crc32

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ...core.memmap import mapped
from ...migrations.files import FORMATS

_HEADER_BYTES = 4096  # kept free for the shape, which is known last
_WORTH_CACHING = 2**20  # bytes of the source
log = logging.getLogger(__name__)

Parse = Callable[[], Iterable[np.ndarray]]  # at least one block of rows


def cached(source: Path, part: str, dtype: np.dtype, parse: Parse, folder: Path) -> Tensor:
    """The blocks end to end, read-only. `part` tells apart the matrices of one source."""
    if source.stat().st_size >= _WORTH_CACHING:
        with source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        stamp = {"format": str(FORMATS["cache"]), "sha256": digest, "dtype": dtype.name}
        stored = folder / f"{source.parent.name}-{source.name}{part}.safetensors"
        with suppress(OSError, SafetensorError):
            if (matrix := _read(stored, stamp, dtype)) is not None:
                return matrix
        draft = folder / f"{uuid4().hex}.partial"
        try:
            folder.mkdir(exist_ok=True)
            _write(draft, stamp, dtype, parse())
            matrix = _read(draft.replace(stored), stamp, dtype)
            if matrix is not None:  # another run may have replaced it
                return matrix
        except OSError as error:
            log.warning("%s is not cached, so it is held in memory: %s", source.name, error)
        finally:
            with suppress(OSError):
                draft.unlink()
    return torch.from_numpy(np.ascontiguousarray(np.concatenate(list(parse()), dtype=dtype)))


def _read(path: Path, stamp: dict[str, str], dtype: np.dtype) -> Tensor | None:
    with safe_open(path, "numpy") as checked, path.open("rb") as file:
        offset, checksum = 8 + int.from_bytes(file.read(8), "little"), 0
        file.seek(offset)
        while content := file.read(2**22):
            checksum = crc32(content, checksum)
        if checked.metadata() != stamp | {"crc32": str(checksum)}:
            return None
        return mapped(file, offset, dtype, checked.get_slice("table").get_shape())


def _write(path: Path, stamp: dict[str, str], dtype: np.dtype, parts: Iterable[np.ndarray]) -> None:
    """By hand, since safetensors writes only what is in memory."""
    with path.open("wb") as file:
        rows = checksum = 0
        file.seek(_HEADER_BYTES)
        for part in parts:
            file.write(content := np.ascontiguousarray(part, dtype).data)
            checksum = crc32(content, checksum)
            rows += len(part)
        table = {
            "dtype": f"{dtype.kind.upper()}{8 * dtype.itemsize}",
            "shape": [rows, *part.shape[1:]],
            "data_offsets": [0, file.tell() - _HEADER_BYTES],
        }
        header = json.dumps(
            {"__metadata__": stamp | {"crc32": str(checksum)}, "table": table}
        ).ljust(_HEADER_BYTES - 8)
        file.seek(0)
        file.write(len(header).to_bytes(8, "little") + header.encode())
