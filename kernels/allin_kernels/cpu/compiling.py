"""How numba compiles the kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def kernel(function: Callable[..., Any], counts_references: bool = True) -> Any:
    """Compile on first use. Sums may be reordered, but NaN and infinity keep their meaning."""
    options = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    compiler = partial(numba.njit, nogil=True, _nrt=counts_references, **options)
    try:
        return compiler(cache=True)(function)
    except RuntimeError:  # neither the install nor the home folder is writable
        return compiler()(function)


inline: Any = numba.njit(inline="always")
# A `leaf` only indexes its arrays, so it does not count references to them, which on a molecule
# takes a sixth of the time. It must call nothing that returns an array: even ravel() would leak.
leaf: Any = partial(kernel, counts_references=False)
