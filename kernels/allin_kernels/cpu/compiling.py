"""How numba compiles the kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba import types


def kernel(function: Callable[..., Any], counts_references: bool = True) -> Any:
    """Compile on first use. Sums may be reordered, but NaN and infinity keep their meaning."""
    options = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    compiler = partial(
        numba.njit, nogil=True, no_cfunc_wrapper=True, _nrt=counts_references, **options
    )
    try:
        compiled = compiler(cache=True)(function)
    except RuntimeError:  # neither the install nor the home folder is writable
        compiled = compiler()(function)
    # numba would compile a kernel again for each constant that another kernel passes to it.
    template = compiled.get_call_template
    compiled.get_call_template = lambda given, named: template(tuple(map(_plain, given)), named)
    return compiled


def _plain(kind: Any) -> Any:
    if type(kind) in (types.Tuple, types.UniTuple):
        return types.BaseTuple.from_types([_plain(each) for each in kind])
    return types.unliteral(kind)


inline: Any = numba.njit(inline="always")
# A `leaf` only indexes its arrays, so it does not count references to them, which on a molecule
# takes a sixth of the time. It must call nothing that returns an array: even ravel() would leak.
leaf: Any = partial(kernel, counts_references=False)
