"""The kernels check themselves, and one that is faulty gives way to its twin."""

import logging
from importlib import import_module
from importlib.metadata import version

import pytest
import torch
from conftest import interpreted, needs_gpu, needs_triton, slow
from helpers import assert_close, batch_of

from allin_fast import AllIn, FusedCovarianceConv, doctor
from allin_fast.ops import backends, verdicts
from allin_kernels import checks, cpu, plain
from allin_kernels.twins import twin_of

HOST = torch.device("cpu")
SITE = backends._ON_CPU["cpu"]


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Forgets what a new process would not know. The verdicts on disk start empty."""
    monkeypatch.setenv("ALLIN_CACHE_DIR", str(tmp_path / "cache"))

    def forget():
        verdicts._faults.clear(), verdicts._reported.clear(), backends._fault_at.cache_clear()

    forget()
    yield forget
    forget()


def plant(monkeypatch, path, how):
    module, name = f"allin_kernels.{path}".rsplit(".", 1)
    right = getattr(module := import_module(module), name)

    def faulty(*arguments):
        if how == "unbuilt":
            raise RuntimeError("LLVM cannot select an instruction")
        result = right(*arguments)
        last = result[0] if isinstance(result, tuple | list) else result
        last = getattr(last, "values", last) if isinstance(last, tuple) else last
        if last is None or name == "layer":
            last = [each for each in arguments if isinstance(each, torch.Tensor)][-1]
        last[-1] += 1  # the last row alone
        return result

    monkeypatch.setattr(module, name, faulty)


def results(backend):
    """Both forms, on one graph and on a batch, with their gradients."""
    torch.manual_seed(0)
    found = []
    for sizes in [90], [40, 50]:
        (edge_index, batch, _), x = batch_of(sizes), torch.randn(90, 12)
        for module in (
            FusedCovarianceConv(12, 9, backend=backend),
            AllIn(hidden_channels=20, num_layers=2, dropout=0.0, backend=backend),
        ):
            out = module(x, edge_index, batch=batch)
            grads = torch.autograd.grad(out.square().sum(), list(module.parameters()))
            found += [out, *grads]
    return found


@pytest.mark.parametrize("how", ["wrong", "unbuilt"])
@pytest.mark.parametrize(
    ("kernel", "path"),
    [
        ("propagate", "cpu.propagate"),
        ("shared_layer", "cpu.shared_layer.backward"),
        slow("gram", "cpu.gram"),
        slow("layer", "cpu.layer"),
        slow("layer", "cpu.layer_backward"),
        slow("adjacency", "cpu.compress.adjacency"),
        slow("whitened_factors", "cpu.whiten.whitened_factors"),
        slow("centred_hops", "cpu.hops.centred_hops"),
    ],
)
def test_auto_replaces_a_faulty_kernel_and_a_name_raises(
    restart, monkeypatch, caplog, kernel, path, how
):
    expected = results("torch")
    restart(), monkeypatch.setenv("ALLIN_CACHE_DIR", f"{verdicts.cache_folder()}/planted")
    plant(monkeypatch, path, how)
    for found, wanted in zip(results("auto"), expected, strict=True):
        assert_close(found, wanted)
    (message,) = caplog.messages
    assert repr(kernel) in message
    assert ("cannot select" if how == "unbuilt" else "is off by") in message
    monkeypatch.setattr(verdicts.Site, "kernels", [kernel])  # for speed
    with pytest.raises(ValueError, match=f"its kernel '{kernel}' is faulty"):
        results("cpu")


def test_a_verdict_is_kept_on_disk_but_a_failure_to_build_is_not(restart, monkeypatch):
    plant(monkeypatch, "cpu.gram", "wrong"), plant(monkeypatch, "cpu.expand", "unbuilt")
    before = [verdicts.fault(SITE, each) for each in ("drop", "gram", "expand")]
    assert [bool(each) for each in before] == [False, True, True]
    restart()
    ran = []
    monkeypatch.setattr(verdicts, "difference", lambda check, *_: ran.append(check.__name__) or "")
    assert [verdicts.fault(SITE, each) for each in ("drop", "gram", "expand")] == [*before[:2], ""]
    assert ran == ["expand"]


def test_other_versions_get_other_verdicts(monkeypatch):
    before = verdicts._digest.__wrapped__(SITE)
    monkeypatch.setattr("numba.__version__", "99")
    assert verdicts._digest.__wrapped__(SITE) != before


def test_a_check_needs_no_writable_folder_and_leaves_the_caller_alone(restart, tmp_path):
    (tmp_path / "cache").write_text("a file")
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        assert verdicts.fault(SITE, "shared_layer") == ""
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["train", "transfer"])
def test_a_default_command_checks_only_the_kernels_that_it_runs(command, monkeypatch, name):
    monkeypatch.setattr(backends, "_fault_at", None)
    metrics, _ = command(name, "--epochs 2" * (name == "train"))
    assert metrics["settings"]["backend"] == "cpu"


def test_every_kernel_has_a_check():
    shared = {name.removesuffix("_backward") for name in vars(cpu) if hasattr(plain, name)}
    names = {name for name in shared if callable(getattr(cpu, name, None))} - {"empty"}
    assert names <= set(SITE.kernels)


@pytest.mark.slow
def test_doctor_exits_with_1_only_for_a_faulty_kernel(restart, monkeypatch, capsys):
    doctor.main([])
    printed = capsys.readouterr().out
    assert printed.count("right") >= len(SITE.kernels) and version("torch") in printed
    for how, said in ("wrong", "off by"), ("unbuilt", "failed to build"):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            plant(patch, "cpu.drop", how)
            doctor.main(["--device", "cpu"])
        (line,) = [line for line in capsys.readouterr().out.splitlines() if "FAULTY" in line]
        assert stop.value.code == 1 and "drop" in line and said in line


@pytest.mark.slow
def test_doctor_times_the_step_beside_its_rivals(monkeypatch, capsys):
    monkeypatch.setattr("allin_fast.diagnosis.timing.CPU_NODES", 1500)
    monkeypatch.setattr("allin_fast.diagnosis.machine.checked", lambda hardware: [])
    doctor.main(["--benchmark", "--device", "cpu"])
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines()[-3:]]
    assert "GCN" in rows[2][1] and float(rows[0][3]) == 1
    assert float(rows[2][3]) == pytest.approx(float(rows[2][2]) / float(rows[0][2]), rel=0.05)


@needs_triton
@interpreted
@pytest.mark.slow
@pytest.mark.parametrize("kernel", checks.checks_for("triton", "tf32"))
def test_the_gpus_checks_pass_in_the_interpreter(kernel):
    check, gpu = checks.checks_for("triton", "tf32")[kernel], import_module("allin_kernels.gpu")
    precision = "tf32" if kernel == "finish" else "fp32"  # it rounds to float16
    assert checks.difference(check, gpu, HOST, precision, rows=75) == ""


@needs_gpu
def test_gpu_kernels_pass_their_checks(restart):
    doctor.main(["--device", "cuda"])


@needs_triton
def test_a_faulty_triton_kernel_gives_way_in_bfloat16_too(restart, monkeypatch, caplog):
    site = verdicts.Site("triton", HOST, "bf16")
    monkeypatch.setattr(backends, "_site", lambda *_: site)
    monkeypatch.setattr(verdicts, "_digest", lambda site: "interpreter")
    plant(monkeypatch, "gpu.expand", "unbuilt")
    left, blocks, out = torch.randn(9, 4).bfloat16(), torch.randn(1, 4, 5), torch.empty(9, 5)
    with caplog.at_level(logging.WARNING):
        backends.kernels("triton").expand(left, blocks, out := out.bfloat16())
    assert torch.equal(out, (left.float() @ blocks[0]).bfloat16())
    assert "triton kernel 'expand'" in caplog.text
    assert twin_of("gram", left, left, 1).dtype == torch.float32
