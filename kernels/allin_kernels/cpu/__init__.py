"""The numba kernels, in float32. `allin_kernels.plain` documents each function but
`first_layer` and its backward pass, which only the CPU has."""

from . import arithmetic  # noqa: F401  # gives every kernel's vectors their operators
from .buffers import empty
from .dense import covariance, expand, gram, project
from .epilogue import epilogue, epilogue_backward
from .first_layer import first_layer, first_layer_backward
from .layer import layer, layer_backward
from .propagate import propagate
from .segment import segment_product

__all__ = [
    "covariance",
    "empty",
    "epilogue",
    "epilogue_backward",
    "expand",
    "first_layer",
    "first_layer_backward",
    "gram",
    "layer",
    "layer_backward",
    "project",
    "propagate",
    "segment_product",
]
