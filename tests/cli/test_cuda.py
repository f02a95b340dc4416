"""Every command on CUDA: on tensors that only claim to be there, and on a GPU if there is one."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from commands import GRAPH
from conftest import needs_gpu, needs_triton, slow
from folders import write_molecules

from allin_fast import demo
from allin_fast.nn.chunked import stack
from allin_fast.nn.sampled import SampledStack
from allin_fast.training import loop

pytestmark = needs_triton
EDGES = {"edge_weight": np.linspace(1, 2, 1500), "edge_attr": GRAPH.x[GRAPH.edge_index[0], :2]}
WORDS = {"x": (np.arange(300)[:, None] % 30 == np.arange(240) % 30).astype(np.float32)}


class RealGpu:
    """Records launches and forbids waiting, as the stand-in does."""

    def __init__(self):
        self.operations = []

    @contextmanager
    def active(self):
        from triton.runtime import KernelInterface

        launcher = KernelInterface.__getitem__

        def recorded(kernel, grid):
            self.operations.append((kernel.fn.__name__, None))
            return launcher(kernel, grid)

        with (
            mock.patch.object(KernelInterface, "__getitem__", recorded),
            mock.patch("torch.cuda.set_rng_state", wraps=torch.cuda.set_rng_state),
        ):
            yield self

    @contextmanager
    def never_waiting(self, phase):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=needs_gpu)])
def cuda(request):
    from stand_in_gpu import StandInGpu

    with (RealGpu() if request.param == "gpu" else StandInGpu()).active() as active:
        yield active


only_stand_in = pytest.mark.parametrize("cuda", ["stand-in"], indirect=True)


@pytest.fixture
def steps_never_wait(cuda, monkeypatch):
    for owner, name in (loop, "backpropagate"), (torch.optim.Adam, "step"):
        monkeypatch.setattr(owner, name, cuda.never_waiting("a step")(getattr(owner, name)))


@only_stand_in
def test_the_stand_in_notices_each_fault(cuda):
    there, here = torch.ones(3, device="cuda", requires_grad=True), torch.ones(3)
    assert there.is_cuda and (there * 2).is_cuda and there.cpu().is_cpu
    assert torch.autograd.grad(there[1:].sum(), there)[0].is_cuda
    for mixed in lambda: there + here, lambda: here[there.long()], there.detach().numpy:
        with pytest.raises(AssertionError, match=r"mixes devices|numpy"):
            mixed()
    waiting = there.sum().item, there.nonzero, lambda: there[there > 0], there.tolist, there.cpu
    for call in *waiting, here.cuda, lambda: there.new_tensor([1]):
        with torch.cuda.graph(None), pytest.raises(AssertionError, match="inside a capture"):
            call()


@pytest.mark.parametrize(
    ("flags", "changes"),
    [
        ("", {}),
        slow("", WORDS),
        slow("--use-labels", {"y": GRAPH.x[:, 0]}),
        slow("--use-labels --recipe paper --metric rocauc", EDGES),
        slow("--recipe paper --precision bf16", {}),
        slow("--recipe paper --cuda-graph", {}),
        slow("--recipe paper --precision tf32 --hidden-channels 80", {}),
        # The last batch has one graph.
        slow("--dataset ogbg-molesol --batch-size 35", {}),
        slow("--dataset ogbg-molesol --batch-size 35 --cuda-graph", {}),
    ],
)
@pytest.mark.usefixtures("steps_never_wait")
def test_train_and_predict(command, cuda, tmp_path, flags, changes):
    write_molecules(tmp_path / "esol", 1)
    small = "--epochs 4 --hidden-channels 20 --num-layers 2 --walk-length 2 --device cuda"
    metrics, table = command("train", f"{small} {flags}", **changes)
    assert metrics["settings"]["backend"] == "triton"
    assert "epilogue_backward_kernel" in dict(cuda.operations)
    assert ("finish_kernel" in dict(cuda.operations)) == ("tf32" in flags)
    data = "--dataset ogbg-molesol" * ("ogbg" in flags)
    later = command("predict", f"--model @train --device cuda {data}", **changes)
    np.testing.assert_allclose(later.prediction, table.prediction, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("width", "changes"), [(20, {}), (21, {"y": GRAPH.x[:, 0]}), (23, {})])
def test_training_gives_what_it_gives_on_the_cpu(command, cuda, width, changes):
    flags = f"--recipe paper --epochs 3 --dropout 0 --hidden-channels {width} --device"
    on_gpu, on_cpu = (
        command("train", f"{flags} {name}", **changes)[1].select_dtypes("floating")
        for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--task link", "--dataset ogbg-molesol"])
def test_transfer_and_embed(command, cuda, tmp_path, flags):
    write_molecules(tmp_path / "esol", 1)
    on_gpu, on_cpu = (
        command("transfer", f"{flags} --device {name}", **EDGES)[1] for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu.prediction, on_cpu.prediction, atol=1e-2)
    cuda.operations.clear()
    command("embed", f"--model @transfer --device cuda {flags * ('ogbg' in flags)}", **EDGES)
    assert "propagate_kernel" in dict(cuda.operations)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [WORDS, {"x": GRAPH.x[:, :2], "y": GRAPH.x[:, 2]}])
def test_transfer_with_word_weights_or_a_trend(command, cuda, changes):
    on_gpu, on_cpu = (
        command("transfer", f"--encoder none --no-trees --device {name}", **changes)[1]
        for name in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu.prediction, on_cpu.prediction, atol=1e-2)


@pytest.mark.slow
def test_pretrain_resume_finetune_and_demo(command, cuda, tmp_path, monkeypatch):
    monkeypatch.setattr("allin_fast.adaptation.fitting._FINETUNE_STEPS", 2)
    for flags in "", "--resume":
        command(
            "pretrain", f"--graph @graph.npz --steps 2 --projection-dim 8 --device cuda {flags}"
        )
    torch.cuda.set_rng_state.reset_mock()
    assert command("transfer", "--encoder @pretrain --finetune --device cuda")[0]["test"] > 0.8
    torch.cuda.set_rng_state.assert_called_once()  # fine-tuning put the generator back
    demo.main(["--epochs", "1", "--out", str(tmp_path / "demo")])


@pytest.mark.slow
def test_in_chunks(command, cuda, monkeypatch, caplog):
    monkeypatch.setattr(stack, "CHUNK_FLOATS", {"cpu": 10_000, "cuda": 10_000})
    for name in "training", "adaptation":
        monkeypatch.setattr(f"allin_fast.{name}.memory.fits_whole", lambda *_: False)
    for name, flags in ("train", "--epochs 2 --walk-length 2"), ("transfer", ""):
        table = command(name, f"{flags} --device cuda")[1]
        later = command("predict", f"--model @{name} --device cuda")
        assert later.prediction.equals(table.prediction)
    assert "in chunks" in caplog.text and "streaming" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, WORDS])
def test_sampled_batches_leave_the_graph_on_the_host(command, cuda, monkeypatch, changes):
    monkeypatch.setattr("allin_fast.nn.sampled.FANOUTS", (2, 2))
    states, devices = SampledStack.states, set()

    def spy(self, operators, *rest):
        matrices = operators.x, *operators.factors, operators.adjacency_matrix.rows.values
        devices.update(each.device.type for each in matrices)
        return states(self, operators, *rest)

    monkeypatch.setattr(SampledStack, "states", spy)
    flags = "--epochs 2 --eval-every 1 --batch-size 64 --self-training 1 --use-labels"
    table = command("train", f"{flags} --device cuda", **changes)[1]
    assert "epilogue_backward_kernel" in dict(cuda.operations)
    assert devices == {"cpu"}
    later = command("predict", "--model @train --device cuda", **changes)
    np.testing.assert_allclose(later.probability_0, table.probability_0, atol=1e-4)


@pytest.mark.slow
@only_stand_in
def test_quick_epochs_take_no_snapshot_and_wait_only_to_validate(command, cuda, monkeypatch):
    monkeypatch.setattr(loop, "_GPU_SECONDS", 1e9)
    monkeypatch.setattr(loop, "snapshot", None)

    def waits(epochs):
        monkeypatch.setattr(cuda, "wait", (causes := []).append)
        command("train", f"--epochs {epochs} --eval-every 99 --walk-length 0 --device cuda")
        return causes

    assert waits(2) == waits(5)


def test_auto_says_why_triton_cannot_run(monkeypatch):
    from allin_fast.ops import backends

    def fail(device):
        raise RuntimeError("Failed to find C compiler")

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr("allin_kernels.gpu.probe.launch_once", fail)
    monkeypatch.setattr(backends, "_gpu_obstacle", backends._gpu_obstacle.__wrapped__)
    backend, reason = backends.choose("auto", torch.device("cuda"), torch.float32)
    assert backend == "torch" and "Failed to find C compiler" in reason
    with pytest.raises(ValueError, match="Python's headers"):
        backends.choose("triton", torch.device("cuda"), torch.float32)


@pytest.mark.slow
@only_stand_in
def test_the_kernels_of_a_step_are_tuned_before_it(command, cuda, monkeypatch):
    from allin_kernels import choices, gpu
    from allin_kernels.gpu import tuning

    held = []

    def chosen(key, candidates, *_):
        held.append(choices.are_held() and key)
        return [*candidates][-1]

    flags = "--epochs 6 --hidden-channels 20 --num-layers 2 --walk-length 2 --device cuda"
    untuned = command("train", flags)[1]
    monkeypatch.setattr(tuning, "LEAST_ROWS", 300), monkeypatch.setattr(choices, "made", {})
    with monkeypatch.context() as patch:  # undone before the stand-in undoes its own
        patch.setattr(tuning, "_chosen", chosen)
        table = command("train", flags)[1]
    assert gpu.is_tuned(torch.ones(300, device="cuda")) and len(held) > 5
    assert not [*filter(None, held)]
    np.testing.assert_allclose(table.probability_0, untuned.probability_0, atol=1e-3)
