"""Kernels for ALL-IN: tensors in, tensors out, no autograd. Internal to allin_fast.

`gpu` (Triton), `cpu` (numba) and `plain` (PyTorch) offer the same functions, and `plain` documents
them. Inputs may have any strides. An `out` may be a slice of the columns of a wider matrix.

A matrix "in `parts`" has its columns split as by `torch.tensor_split`. Part p of one matrix meets
only part p of another, so one call serves every hop.
"""
