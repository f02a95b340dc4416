"""The torch.library ops: schema, fake and autograd. They take only tensors and scalars.

A sparse matrix or a batch's segments arrive as the list of their tensors. `allin_kernels` explains
`parts`.
"""

from collections.abc import Iterable

from torch import Tensor


def listed(fields: Iterable[Tensor | None] | None) -> list[Tensor]:
    """A Csr or Segments as an op's argument."""
    return [] if fields is None else [field for field in fields if field is not None]
