"""The kernels under autograd. Most are torch.library ops, which take only tensors and scalars.

So a sparse matrix or a batch's segments arrive as a list of tensors. `allin_kernels` explains the
argument `parts`.
"""

from collections.abc import Iterable

from torch import Tensor


def listed(fields: Iterable[Tensor | None] | None) -> list[Tensor]:
    """Turns a Csr or Segments into the list of tensors that an op takes."""
    return [] if fields is None else [field for field in fields if field is not None]
