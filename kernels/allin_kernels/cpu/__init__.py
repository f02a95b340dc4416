"""The numba kernels, in float32. `allin_kernels.plain` documents each function."""

from .buffers import empty
from .dense import expand, gram, project
from .epilogue import epilogue, epilogue_backward
from .propagate import propagate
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
