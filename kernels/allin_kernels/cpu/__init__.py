"""The numba kernels, in float32. `allin_kernels.plain` documents each function."""

from .dense import expand, gram, project
from .epilogue import epilogue, epilogue_backward
from .propagate import propagate
from .runtime import empty
from .segment import segment_product

__all__ = [
    "empty",
    "epilogue",
    "epilogue_backward",
    "expand",
    "gram",
    "project",
    "propagate",
    "segment_product",
]
