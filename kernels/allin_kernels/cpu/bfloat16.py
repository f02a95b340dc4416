"""The CPU kernels with their dense products in bfloat16. Matrices and sums stay in float32."""

from functools import partial

from .buffers import empty
from .dense import covariance as _covariance
from .dense import expand as _expand
from .dense import gram as _gram
from .dense import project
from .dropout import drop, drop_entries
from .epilogue import epilogue, epilogue_backward
from .first_layer import first_layer as _first_layer
from .first_layer import first_layer_backward as _first_layer_backward
from .head import cross_entropy as _cross_entropy
from .head import cross_entropy_backward as _cross_entropy_backward
from .input_layer import input_layer as _input_layer
from .input_layer import input_layer_backward as _input_layer_backward
from .layer import layer as _layer
from .layer import layer_backward as _layer_backward
from .propagate import propagate
from .segment import segment_product

covariance = partial(_covariance, bf16=True)
cross_entropy = partial(_cross_entropy, bf16=True)
cross_entropy_backward = partial(_cross_entropy_backward, bf16=True)
expand = partial(_expand, bf16=True)
first_layer = partial(_first_layer, bf16=True)
first_layer_backward = partial(_first_layer_backward, bf16=True)
gram = partial(_gram, bf16=True)
input_layer = partial(_input_layer, bf16=True)
input_layer_backward = partial(_input_layer_backward, bf16=True)
layer = partial(_layer, bf16=True)
layer_backward = partial(_layer_backward, bf16=True)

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
