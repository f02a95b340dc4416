"""Kernels for ALL-IN: tensors in, tensors out, no autograd. Internal to allin_fast.

`gpu` (Triton), `cpu` (numba) and `plain` (PyTorch) offer the same functions, and `plain` documents
them. Inputs may have any strides. An `out` may be a slice of the columns of a wider matrix.

An argument `parts` splits each matrix's columns as `torch.tensor_split` does. Part p of one matrix
is multiplied only with part p of the other, so one call serves every hop.
"""
