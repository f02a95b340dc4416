"""The numba kernels, in float32. `allin_kernels.plain` documents each function but
`first_layer` and its backward pass, which only the CPU has. The modules `shared_layer` and `whiten`
take in more steps than their twins there, and document themselves."""

# ruff: noqa: F401

from . import arithmetic  # importing it defines +, − and × for the kernels' vectors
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
