"""How numba compiles the kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use. Sums may be reordered, but NaN and infinity keep their meaning."""
    compiler = partial(
        numba.njit, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"}
    )
    try:
        return compiler(cache=True)(function)
    except RuntimeError:  # neither the install nor the home folder is writable
        return compiler()(function)


inline: Any = numba.njit(inline="always")
