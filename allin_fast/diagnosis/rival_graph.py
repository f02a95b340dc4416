"""A graph as careful plain PyTorch would hold it, for the rivals in a benchmark."""

from collections.abc import Callable
from uuid import uuid4

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from ..graph.edges import undirected
from ..graph.graph import Graph

Product = Callable[[Tensor], Tensor]


class RivalGraph:
    """A symmetric graph, prepared for us and for the rivals."""

    def __init__(self, edge_index: Tensor, nodes: int, device: torch.device) -> None:
        self.nodes, self.edge_index = nodes, undirected(edge_index, nodes)[0].to(device)
        self.graph = Graph(self.edge_index, nodes)
        index, weight = gcn_norm(self.edge_index, None, nodes)
        shape = nodes, nodes
        entries = torch.sparse_coo_tensor(index, weight, shape, check_invariants=False).coalesce()
        csr = entries.to_sparse_csr()
        parts = csr.crow_indices().int(), csr.col_indices().int(), csr.values()
        self.csr = torch.sparse_csr_tensor(*parts, shape, check_invariants=False)
        self.propagate = _as_op(self.csr.matmul if device.type == "cuda" else self.bag)

    def bag(self, h: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.csr.col_indices(),
            h.contiguous(),
            self.csr.crow_indices(),
            mode="sum",
            per_sample_weights=self.csr.values(),
            include_last_offset=True,
        )


def _as_op(product: Product) -> Product:
    """PyTorch's fastest sparse product, which is its own gradient, out of the compiler's sight."""

    def in_float32(h: Tensor) -> Tensor:
        with torch.autocast(h.device.type, enabled=False):
            return product(h.float().contiguous()).to(h.dtype)

    class Symmetric(torch.autograd.Function):
        forward = staticmethod(lambda _, h: in_float32(h))
        backward = staticmethod(lambda ctx, *grad_outputs: in_float32(*grad_outputs))

    op = torch.library.custom_op(f"rivals::propagate_{uuid4().hex}", in_float32, mutates_args=())
    op.register_fake(lambda h: h.new_empty(h.shape))
    op.register_autograd(lambda _, grad: op(grad))
    return lambda h: op(h) if torch.compiler.is_compiling() else Symmetric.apply(h)
