"""The error that commands show without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user can put right: a file, a flag or a dataset's name."""


@contextmanager
def as_input_error() -> Iterator[None]:
    """Around calls in which the library may refuse the user's settings or graph."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from error


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for that on a GPU, and only a message on a CPU."""
    is_torchs = type(error).__name__ == "OutOfMemoryError" or "DefaultCPUAllocator" in str(error)
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and is_torchs)
