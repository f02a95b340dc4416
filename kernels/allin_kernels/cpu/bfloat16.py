"""The CPU kernels with their dense products in bfloat16. Matrices and sums stay in float32."""

# ruff: noqa: F401

from functools import partial

from .. import cpu
from .buffers import empty
from .dense import project
from .dropout import drop, drop_entries
from .epilogue import epilogue, epilogue_backward
from .propagate import propagate
from .segment import segment_product

covariance = partial(cpu.covariance, bf16=True)
cross_entropy = partial(cpu.cross_entropy, bf16=True)
cross_entropy_backward = partial(cpu.cross_entropy_backward, bf16=True)
expand = partial(cpu.expand, bf16=True)
first_layer = partial(cpu.first_layer, bf16=True)
first_layer_backward = partial(cpu.first_layer_backward, bf16=True)
gram = partial(cpu.gram, bf16=True)
input_layer = partial(cpu.input_layer, bf16=True)
input_layer_backward = partial(cpu.input_layer_backward, bf16=True)
layer = partial(cpu.layer, bf16=True)
layer_backward = partial(cpu.layer_backward, bf16=True)
