"""Fixtures for the benchmarks, which run on the GPU if there is one."""

from importlib.metadata import distributions

import pytest
import torch
from machine import DEVICE, allow_tf32, ceilings, finish, peak_megabytes
from workloads import Workload, made_up_graph, real_graph

_PACKAGES = "torch", "triton", "numba", "torch-geometric", "torch-sparse", "torch-scatter"
_PACKAGES += "sparse-dot-mkl", "python-graphblas"


def pytest_addoption(parser):
    parser.addoption("--tf32", action="store_true", help="allow TF32 on a GPU, for all contenders")
    parser.addoption("--bf16", action="store_true", help="the training steps alone, under autocast")
    parser.addoption("--full", action="store_true", help="add the slow sweeps and rivals")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        items[:] = [item for item in items if not item.get_closest_marker("full")]
    if config.getoption("--bf16"):
        items[:] = [item for item in items if item.originalname == "test_training_step"]


def pytest_terminal_summary(terminalreporter, config):
    for timed in getattr(config, "_benchmarksession").benchmarks:  # noqa: B009
        if floor := timed.extra_info.get("floor"):
            ratio = timed.stats.median / floor
            terminalreporter.write_line(
                f"{timed.name}: {ratio:.2f} times the floor of {floor:.4f} s"
            )


def pytest_benchmark_update_machine_info(config, machine_info):
    del machine_info["node"]  # the host's name has no place in published results
    versions = {each.name.replace("_", "-"): each.version for each in distributions()}
    allow_tf32(config.getoption("--tf32"))
    machine_info["allin_fast"] = {
        "device": torch.cuda.get_device_name() if DEVICE == "cuda" else None,
        "threads": torch.get_num_threads(),
        "versions": {name: versions[name] for name in _PACKAGES if name in versions},
        "tf32": config.getoption("--tf32"),
        "bf16": config.getoption("--bf16"),
        **ceilings(),
    }


@pytest.fixture(scope="session")
def workload():
    """ogbn-arxiv's graph if ALLIN_DATA has it. Otherwise a synthetic one, smaller on a CPU."""
    nodes = 170_000 if DEVICE == "cuda" else 30_000
    return Workload(real_graph("arxiv") or made_up_graph(nodes, 7 * nodes))


@pytest.fixture
def checked(benchmark, request):
    """Times a function, but only once its result has matched the expected one.

    `actual` is checked in its place if it is random. `work` is its least operations and bytes.
    """
    has_tf32, params = request.config.getoption("--tf32"), request.node.callspec.params
    has_bf16 = request.config.getoption("--bf16")
    tolerance = 1e-1 if has_bf16 else 3e-2 if has_tf32 else 1e-3  # a ReLU may flip
    torch.manual_seed(0)

    def run(function, expected, actual=None, work=None, footprint=None):
        allow_tf32(has_tf32)
        ours = (actual or function)()
        allow_tf32(False)
        for a, b in zip(as_tuple(ours), as_tuple(expected()), strict=True):
            assert (a - b).norm() <= tolerance * b.norm()
        del ours, a, b

        allow_tf32(has_tf32)
        finish(function)
        case = ", ".join(str(value) for name, value in params.items() if name != "who")
        benchmark.group = f"{request.node.originalname.removeprefix('test_')} [{case}]"
        megabytes = peak_megabytes(footprint or function)
        benchmark.extra_info |= {"who": params["who"], "work": work, "megabytes": megabytes}
        finish(function)
        benchmark(finish, function)
        allow_tf32(False)

    return run


def as_tuple(result):
    return (result,) if isinstance(result, torch.Tensor) else result
