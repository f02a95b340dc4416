"""Inputs for the benchmarks, and ALL-IN in careful plain PyTorch as the rival."""

import os
from pathlib import Path

import numpy as np
import torch
from machine import DEVICE
from scipy.sparse import load_npz

from allin_fast.data.synthetic import planted_graph
from allin_fast.diagnosis.rival_graph import RivalGraph
from allin_fast.graph.edges import undirected

ROOT = Path(os.environ.get("ALLIN_DATA", "absent"))


def real_graph(name):
    """edge_index and the number of nodes, or None if ALLIN_DATA does not hold it."""
    path = ROOT / ("ogbn_arxiv/raw/edge.csv.gz" if name == "arxiv" else f"{name}.npz")
    if not path.is_file():
        return None
    if name == "arxiv":
        edges = np.loadtxt(path, delimiter=",", dtype=np.int64).T
    else:
        edges = np.stack(load_npz(path).nonzero()).astype(np.int64)
    return torch.from_numpy(edges), int(edges.max()) + 1


def made_up_graph(nodes, edges):
    """edge_index and the number of nodes."""
    return planted_graph(nodes, edges, features=1).graph.edges.index, nodes


def random(*shape, grad=False):
    return torch.randn(shape, device=DEVICE, requires_grad=grad)


def with_gradients(out, cotangent, *inputs):
    return out.detach(), *torch.autograd.grad(out, inputs, cotangent)


class Workload(RivalGraph):
    def __init__(self, graph):
        super().__init__(*graph, torch.device(DEVICE))

    def factors(self, x, projection, at_full_width=False):
        """At rank d or h, and scaled as ours are."""
        basis = torch.linalg.cholesky((projection @ projection.T).double()).float()
        hops = [x @ (projection if at_full_width else basis)]
        for _ in range(2):
            hops.append(self.propagate(hops[-1]))
        centred = [hop - hop.mean(0) for hop in hops]
        return [each / (each.T @ each).square().sum() ** 0.25 for each in centred]


def molecules(count=256):
    """edge_index and batch of ogbg-molhiv graphs if ALLIN_DATA has them, or of trees as large."""
    torch.manual_seed(0)
    if (ROOT / "ogbg_molhiv").is_dir():
        from allin_fast.data.readers.ogb import read_ogb

        graphs = read_ogb("ogbg-molhiv", ROOT, with_features=False).graph
        graph_of = torch.repeat_interleave(graphs.ptr.diff())
        is_chosen = torch.isin(graph_of, torch.randperm(graphs.rows)[:count])
        ends = graphs.edges.index
        edge_index = (is_chosen.cumsum(0) - 1)[ends[:, is_chosen[ends[0]]]]
        batch = graph_of[is_chosen].unique(return_inverse=True)[1]
    else:
        sizes = (3.15 + 0.45 * torch.randn(count)).exp().long() + 2
        batch = torch.repeat_interleave(sizes)
        first, node = (sizes.cumsum(0) - sizes)[batch], torch.arange(len(batch))
        parent = first + ((node - first) * torch.rand(len(node))).long()
        edge_index = undirected(torch.stack([node, parent]), len(node))[0]
    return edge_index.to(DEVICE), batch.to(DEVICE)
