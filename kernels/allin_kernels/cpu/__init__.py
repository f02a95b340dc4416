"""The numba kernels, in float32. `allin_kernels.plain` documents each function but
`first_layer` and its backward pass, which only the CPU has."""

from . import arithmetic  # noqa: F401  # gives every kernel's vectors their operators
from .buffers import empty
from .dense import covariance, expand, gram, project
from .dropout import drop, drop_entries
from .epilogue import epilogue, epilogue_backward
from .first_layer import first_layer, first_layer_backward
from .head import cross_entropy, cross_entropy_backward
from .input_layer import input_layer, input_layer_backward
from .layer import layer, layer_backward
from .propagate import propagate
from .segment import segment_product

__all__ = [
    "covariance",
    "cross_entropy",
    "cross_entropy_backward",
    "drop",
    "drop_entries",
    "empty",
    "epilogue",
    "epilogue_backward",
    "expand",
    "first_layer",
    "first_layer_backward",
    "gram",
    "input_layer",
    "input_layer_backward",
    "layer",
    "layer_backward",
    "project",
    "propagate",
    "segment_product",
]
