"""The Triton kernels, in float32 or bfloat16. `allin_kernels.plain` documents the functions that
all backends have."""

from ..plain import empty
from .common import beats_cublas
from .covariance import covariance
from .epilogue import epilogue, epilogue_backward
from .expand import expand, project
from .finish import finish, fits_registers
from .gram import gram
from .layer import layer, layer_backward
from .propagate import propagate
from .segment import segment_product

__all__ = [
    "beats_cublas",
    "covariance",
    "empty",
    "epilogue",
    "epilogue_backward",
    "expand",
    "finish",
    "fits_registers",
    "gram",
    "layer",
    "layer_backward",
    "project",
    "propagate",
    "segment_product",
]
