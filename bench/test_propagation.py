"""The sparse product beside every rival that is installed."""

from functools import lru_cache

import numpy as np
import pytest
import torch
from cusparse import fastest_product
from machine import BACKEND
from scipy.sparse import csr_matrix
from workloads import Workload, random, real_graph

RIVALS = ["allin_fast", "torch_csr", "embedding_bag", "cusparse", "torch_sparse", "torch_scatter"]
RIVALS += ["sparse_dot_mkl", "graphblas"]


@lru_cache(maxsize=1)
def prepared(name, order):
    if (graph := real_graph(name)) is None:
        pytest.skip(f"ALLIN_DATA does not hold {name}")
    edge_index, nodes = graph
    return Workload(
        (torch.randperm(nodes)[edge_index] if order == "shuffled" else edge_index, nodes)
    )


def time_product(checked, workload, who, width):
    h, csr = random(workload.nodes, width), workload.csr
    offsets, columns, values = csr.crow_indices().long(), csr.col_indices().long(), csr.values()
    contenders = {
        "allin_fast": lambda: workload.graph.adjacency().times(h, BACKEND),
        "torch_csr": lambda: csr @ h,
        "embedding_bag": lambda: workload.bag(h),
    }
    actual = None
    if who == "cusparse":
        if not h.is_cuda:
            pytest.skip("needs a CUDA GPU")
        contenders[who] = fastest_product(csr, h)
    elif who == "torch_sparse":
        matrix = pytest.importorskip(who).SparseTensor(
            rowptr=offsets, col=columns, value=values, sparse_sizes=csr.shape, is_sorted=True
        )
        contenders[who] = lambda: matrix @ h
    elif who == "torch_scatter":
        segment_csr = pytest.importorskip(who).segment_csr
        if len(values) * width > 2**30:
            pytest.skip("its messages would take more than 4 GB")
        contenders[who] = lambda: segment_csr(h[columns].mul_(values[:, None]), offsets)
    elif who in ("sparse_dot_mkl", "graphblas") and h.is_cuda:
        pytest.skip("runs on the CPU")
    elif who == "sparse_dot_mkl":
        product, out = pytest.importorskip(who).dot_product_mkl, np.zeros(h.shape, np.float32)
        matrix = csr_matrix((values, csr.col_indices(), csr.crow_indices()), csr.shape)
        contenders[who] = lambda: torch.from_numpy(
            product(matrix, h.numpy(), out=out, out_scalar=0)
        )
    elif who == "graphblas":
        contenders[who], actual = by_graphblas(offsets, columns, values, h)
    work = 2 * len(values) * width, 8 * len(values) + 2 * h.nbytes
    other = "embedding_bag" if who == "torch_csr" else "torch_csr"
    checked(contenders[who], contenders[other], actual, work)


def by_graphblas(offsets, columns, values, h):
    """Its product into a full matrix of its own, and that as a tensor, which is not timed."""
    library = pytest.importorskip("graphblas")
    library.ss.config["nthreads"] = torch.get_num_threads()
    left = library.Matrix.from_csr(offsets.numpy(), columns.numpy(), values.numpy(), ncols=len(h))
    right, out = (library.Matrix.from_dense(each.numpy()) for each in (h, torch.rand_like(h)))

    def product():
        out(library.binary.plus) << left.mxm(right)  # adding to a full matrix is its fast path
        out.wait()

    def actual():
        before = out.to_dense()
        product()
        return torch.from_numpy(out.to_dense() - before)

    return product, actual


@pytest.mark.parametrize("who", RIVALS)
@pytest.mark.parametrize("width", [64])
def test_propagate(checked, workload, who, width):
    time_product(checked, workload, who, width)


@pytest.mark.full
@pytest.mark.parametrize("who", RIVALS)
@pytest.mark.parametrize("width", [16, 64, 256, 512])
@pytest.mark.parametrize("order", ["ordered", "shuffled"])
@pytest.mark.parametrize("name", ["arxiv", "cnr-2000"])
def test_propagate_on(checked, name, order, width, who):
    time_product(checked, prepared(name, order), who, width)
