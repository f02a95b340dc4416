"""The Triton kernels, in float32 or bfloat16. `allin_kernels.plain` documents each function."""

from ..plain import empty
from .common import beats_cublas
from .covariance import covariance
from .epilogue import epilogue, epilogue_backward
from .expand import expand, project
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
    "gram",
    "layer",
    "layer_backward",
    "project",
    "propagate",
    "segment_product",
]
