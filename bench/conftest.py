"""Fixtures for the benchmarks, which run on the GPU if there is one."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch_geometric
from workloads import DEVICE, Workload

from allin_fast.data.synthetic import planted_graph


def pytest_addoption(parser):
    parser.addoption("--tf32", action="store_true", help="allow TF32 on a GPU, for all contenders")


def pytest_benchmark_update_machine_info(config, machine_info):
    del machine_info["node"]  # the host's name has no place in published results
    machine_info["allin_fast"] = {
        "device": torch.cuda.get_device_name() if DEVICE == "cuda" else "cpu",
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "torch_geometric": torch_geometric.__version__,
        "tf32": config.getoption("--tf32"),
    }


@pytest.fixture(scope="session")
def workload():
    """ogbn-arxiv's graph if ALLIN_DATA has it. Otherwise a synthetic one, smaller on a CPU."""
    torch.manual_seed(0)
    if "ALLIN_DATA" in os.environ:
        path = Path(os.environ["ALLIN_DATA"], "ogbn_arxiv/raw/edge.csv.gz")
        edge_index = torch.from_numpy(np.loadtxt(path, delimiter=",", dtype=np.int64)).T
        return Workload(edge_index, int(edge_index.max()) + 1)
    nodes = 170_000 if DEVICE == "cuda" else 50_000
    return Workload(planted_graph(nodes, 7 * nodes, features=1).edge_index, nodes)


@pytest.fixture
def checked(benchmark, request):
    """Times a function, but only once its result has matched the expected one."""
    allows_tf32 = request.config.getoption("--tf32")

    def run(function, expected, actual=None):
        torch.set_float32_matmul_precision("high" if allows_tf32 else "highest")
        ours = (actual or function)()
        torch.set_float32_matmul_precision("highest")
        for a, b in zip(as_tuple(ours), as_tuple(expected()), strict=True):
            assert (a - b).norm() <= (3e-2 if allows_tf32 else 1e-3) * b.norm()
        del ours

        def finished():
            function()
            if DEVICE == "cuda":
                torch.cuda.synchronize()

        torch.set_float32_matmul_precision("high" if allows_tf32 else "highest")
        benchmark.group = request.node.name.replace(request.node.callspec.params["who"], "*")
        benchmark.extra_info["who"] = request.node.callspec.params["who"]
        finished()
        benchmark(finished)

    return run


def as_tuple(result):
    return (result,) if isinstance(result, torch.Tensor) else result
