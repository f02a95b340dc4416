"""Reading a file that may be compressed, once it is known to fit in memory."""

from pathlib import Path, PurePath

import pyarrow as pa

from ...core.limits import HARMLESS_BYTES, MOST_TEXT_RATIO, MOST_UNPACKED_BYTES
from ...core.memory import require_memory
from ...errors import InputError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_BLOCK_BYTES = 2**23


def format_of(path: PurePath) -> str:
    """The suffix in small letters, below that of any compression: .csv for A.CSV.gz."""
    return (PurePath(path.stem) if path.suffix.lower() in _CODECS else path).suffix.lower()


def read_unpacked(path: Path, cost: float) -> bytes:
    """`cost` is the memory that the caller will need for each byte."""
    codec = _CODECS.get(path.suffix.lower())
    if codec is None:
        require_room(path, cost * path.stat().st_size)
    else:
        _measure(path, codec, cost)
    with pa.input_stream(path, codec) as stream:
        return stream.read()


def require_room(path: Path, needed: float) -> None:
    require_memory(needed, f"reading {path}", "Keep only the rows and columns that are needed.")


def check_unpacked(path: Path, size: float, most_ratio: int, advice: str) -> None:
    if size > MOST_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to more than the limit of {MOST_UNPACKED_BYTES / 1e9:g} GB. {advice}"
        )
    if size > max(HARMLESS_BYTES, most_ratio * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to more than the limit of {most_ratio:,} times its size. {advice}"
        )


def _measure(path: Path, codec: str, cost: float) -> None:
    """Unpacks the file and keeps nothing, since gzip's own record of the size wraps at 4 GB.

    The whole is foretold from the share that has been read, so that a refusal comes early.
    """
    size = 0
    with pa.OSFile(str(path)) as packed, pa.CompressedInputStream(packed, codec) as stream:
        while count := len(stream.read(_BLOCK_BYTES)):
            size += count
            whole = size * packed.size() / packed.tell() if size > HARMLESS_BYTES else size
            check_unpacked(path, whole, MOST_TEXT_RATIO, "If that is meant, unpack it first.")
            require_room(path, cost * whole)
