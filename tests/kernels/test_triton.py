"""That the Triton kernels really launch, and compile for real GPUs without a GPU."""

import pytest
import torch
from gpu_report import ARCHITECTURES, ARXIV_NODES, OLDEST_TRITON, compiled, step_operations
from helpers import assert_close, awkward_graph, batch_of, on

from allin_fast import AllIn, FusedCovarianceConv, Graph

triton = pytest.importorskip("triton")

KERNELS = {
    "propagate_kernel",
    "gram_kernel",
    "expand_kernel",
    "small_graphs_kernel",
    "epilogue_kernel",
    "epilogue_backward_kernel",
    "finish_kernel",
}
OF_THE_LAYER = {"gated_kernel", "whiten_kernel"}
OF_TRAINING = {"drop_kernel", "drop_entries_kernel", "softmax_error_kernel"}


@pytest.mark.slow
def test_only_the_triton_backend_launches_them_and_it_launches_all(target, monkeypatch):
    launched, original = set(), triton.runtime.KernelInterface.__getitem__

    def spy(kernel, grid):
        launched.add(kernel.fn.__name__)
        return original(kernel, grid)

    monkeypatch.setattr(triton.runtime.KernelInterface, "__getitem__", spy)
    torch.set_float32_matmul_precision("high")
    model = AllIn(hidden_channels=80, num_layers=2, walk_length=0, backend=target.backend)
    for edge_index, batch in (awkward_graph()[0], None), batch_of([30, 37])[:2]:
        x, edge_index, batch = on(target.device, torch.randn(67, 3), edge_index, batch)
        model.to(target.device)(x, edge_index, batch=batch).sum().backward()
    assert launched - {"probe_kernel"} == (KERNELS if target.backend == "triton" else set())


@pytest.mark.parametrize("sizes", [[67], [20, 150, 47]])
def test_the_default_layer_is_fused_and_never_waits(sizes):
    from stand_in_gpu import StandInGpu

    conv, x, (edge_index, batch, _) = (
        FusedCovarianceConv(20, 9),
        torch.randn(sum(sizes), 20),
        batch_of(sizes),
    )
    expected = conv(x, edge_index, batch=batch)
    with StandInGpu().active() as cuda:
        x, edge_index, batch = on("cuda", x.requires_grad_(), edge_index, batch)
        conv, graph = conv.cuda(), Graph(edge_index, len(x), batch=batch)
        cuda.operations.clear()
        with cuda.never_waiting("the layer"):
            (out := conv(x, graph)).sum().backward()
        names = [name for name, _ in cuda.operations]
        assert_close(out.cpu(), expected)
    assert names.count("gated_kernel") == names.count("whiten_kernel") == 2
    assert not any("linalg" in name for name in names)


def test_the_operations_of_a_step():
    operations = step_operations(2000, 14_000)
    assert {name for name, _ in operations} >= KERNELS - {"small_graphs_kernel", "epilogue_kernel"}
    assert len(operations) <= 56


@pytest.mark.slow
def test_the_bytes_of_a_step():
    assert sum(size for _, size in step_operations(ARXIV_NODES, 1_166_243)) <= 11e9


@pytest.mark.slow
@pytest.mark.parametrize("oldest", [False, True], ids=["installed", "oldest"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_compile_without_spills(architecture, oldest):
    if oldest and not OLDEST_TRITON.is_dir():
        pytest.skip("`make test` installs the oldest Triton that we allow")
    kernels = compiled(architecture, oldest)
    assert not oldest or kernels[0]["triton"] != triton.__version__
    assert {kernel["name"] for kernel in kernels} == KERNELS | OF_THE_LAYER | OF_TRAINING
    for kernel in kernels:
        assert kernel["spilled"] == 0 and not kernel["atomics"], kernel
        assert kernel["shared"] <= 99 * 1024, kernel  # a consumer GPU's limit
        is_product = not kernel["name"].startswith(("propagate", "epilogue", "drop", "softmax"))
        assert kernel["tensor_cores"] == is_product or kernel["name"] == "gated_kernel", kernel
    # On a batch, the gated sum is given its product.
    assert {k["tensor_cores"] for k in kernels if k["name"] == "gated_kernel"} == {True, False}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_gpu_new_sizes_compile_nothing_new(monkeypatch):
    model, events = AllIn(hidden_channels=40, num_layers=2).cuda(), []

    def step(sizes):
        edge_index, batch, _ = on("cuda", *batch_of(sizes))
        edge_index[1, :150] = 0  # a hub
        x = torch.randn(len(batch), 5, device="cuda")
        model(x, edge_index, batch=batch).sum().backward()

    step([700]), step([600, 9])
    hook = "jit_post_compile_hook"
    monkeypatch.setattr(triton.knobs.runtime, hook, lambda **event: events.append(event["repr"]))
    step([1024]), step([5001]), step([640, 1, 15, 300])
    assert not events


@pytest.mark.slow
def test_the_checks_and_the_candidates_for_tuning_compile():
    kernels = compiled(90, False, "--more")
    assert {kernel["name"] for kernel in kernels} == KERNELS | OF_THE_LAYER | OF_TRAINING
    assert len({k["warps"] for k in kernels if k["name"] == "gated_kernel"}) == 2
    assert not any(kernel["atomics"] for kernel in kernels)
