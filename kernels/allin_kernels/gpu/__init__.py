"""The Triton kernels, in float32 or bfloat16. `allin_kernels.plain` documents each function."""

from ..plain import empty
from .epilogue import epilogue, epilogue_backward
from .expand import expand, project
from .gram import gram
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
