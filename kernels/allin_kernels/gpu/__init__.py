"""The Triton kernels, in float32 or bfloat16. `allin_kernels.plain` documents the functions that
all backends have."""

from ..plain import empty
from .common import beats_cublas
from .covariance import covariance
from .dropout import drop, drop_entries
from .epilogue import epilogue, epilogue_backward
from .expand import expand, project
from .finish import finish, fits_registers
from .gated import gated_sum, gated_sum_backward
from .gram import gram
from .head import cross_entropy, cross_entropy_backward
from .input_layer import input_layer, input_layer_backward
from .layer import layer, layer_backward
from .propagate import propagate
from .segment import segment_product
from .tuning import is_tuned
from .whiten import whiten

__all__ = [
    "beats_cublas",
    "covariance",
    "cross_entropy",
    "cross_entropy_backward",
    "drop",
    "drop_entries",
    "empty",
    "epilogue",
    "epilogue_backward",
    "expand",
    "finish",
    "fits_registers",
    "gated_sum",
    "gated_sum_backward",
    "gram",
    "input_layer",
    "input_layer_backward",
    "is_tuned",
    "layer",
    "layer_backward",
    "project",
    "propagate",
    "segment_product",
    "whiten",
]
