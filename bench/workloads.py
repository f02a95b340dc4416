"""Inputs for the benchmarks, and ALL-IN in careful plain PyTorch as the rival."""

import os
from pathlib import Path

import torch
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from allin_fast import Graph
from allin_fast.edges import undirected

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKEND = "triton" if DEVICE == "cuda" else "cpu"


def random(*shape, grad=False):
    return torch.randn(shape, device=DEVICE, requires_grad=grad)


def with_gradients(out, cotangent, *inputs):
    return out.detach(), *torch.autograd.grad(out, inputs, cotangent)


class Workload:
    """A symmetric graph, prepared for us and for the rivals."""

    def __init__(self, edge_index, nodes):
        self.nodes, self.edge_index = nodes, undirected(edge_index, nodes)[0].to(DEVICE)
        self.graph = Graph(self.edge_index, nodes)
        index, weight = gcn_norm(self.edge_index, None, nodes)
        csr = torch.sparse_coo_tensor(index, weight, (nodes, nodes)).coalesce().to_sparse_csr()
        parts = csr.crow_indices().int(), csr.col_indices().int(), csr.values()
        self.csr = torch.sparse_csr_tensor(*parts, csr.shape)

    def bag(self, h):
        return torch.nn.functional.embedding_bag(
            self.csr.col_indices(),
            h.contiguous(),
            self.csr.crow_indices(),
            mode="sum",
            per_sample_weights=self.csr.values(),
            include_last_offset=True,
        )

    def propagate(self, h):
        """PyTorch's fastest sparse product on this device, with the same one as its gradient."""
        return _Symmetric.apply(h, self.csr.matmul if h.is_cuda else self.bag)

    def factors(self, x, projection):
        """At rank d, and scaled as ours are."""
        basis = torch.linalg.cholesky((projection @ projection.T).double()).float()
        hops = [x @ basis]
        for _ in range(2):
            hops.append(self.propagate(hops[-1]))
        centred = [hop - hop.mean(0) for hop in hops]
        return [each / (each.T @ each).square().sum() ** 0.25 for each in centred]

    def terms(self, z, factors):
        own, local, *rest = z.tensor_split(5, 1)
        covariances = [f @ (f.T @ part) for f, part in zip(factors, rest, strict=True)]
        return [own, self.propagate(local), *covariances]


class _Symmetric(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h, product):
        ctx.product = product
        return product(h.contiguous())

    @staticmethod
    def backward(ctx, grad):
        return ctx.product(grad.contiguous()), None


def molecules(count=256):
    """edge_index and batch of ogbg-molhiv graphs if ALLIN_DATA has them, or of trees as large."""
    torch.manual_seed(0)
    root = Path(os.environ.get("ALLIN_DATA", "absent"))
    if (root / "ogbg_molhiv").is_dir():
        from allin_fast.data.ogb import read_ogb

        dataset = read_ogb("ogbg-molhiv", root, with_features=False)
        graph_of = torch.repeat_interleave(dataset.ptr.diff())
        is_chosen = torch.isin(graph_of, torch.randperm(len(dataset.y))[:count])
        edge_index = (is_chosen.cumsum(0) - 1)[
            dataset.edge_index[:, is_chosen[dataset.edge_index[0]]]
        ]
        batch = graph_of[is_chosen].unique(return_inverse=True)[1]
    else:
        sizes = (3.15 + 0.45 * torch.randn(count)).exp().long() + 2
        batch = torch.repeat_interleave(sizes)
        first, node = (sizes.cumsum(0) - sizes)[batch], torch.arange(len(batch))
        parent = first + ((node - first) * torch.rand(len(node))).long()
        edge_index = undirected(torch.stack([node, parent]), len(node))[0]
    return edge_index.to(DEVICE), batch.to(DEVICE)
