"""The CPU kernels under threads, forks, other instruction sets and awkward installs."""

import gc
import os
import runpy
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
import pytest
import torch
from helpers import awkward_graph, batch_of
from numba.core.runtime import _nrt_python, rtsys

from allin_fast import AllIn, FusedCovarianceConv
from allin_fast.ops.dispatch import constant_result
from allin_kernels import cpu
from allin_kernels.cpu import buffers, runtime, threads

CHECK = """
import sys, torch
from allin_fast import AllIn
x, edges = torch.randn(300, 70), torch.randint(300, (2, 900))
model = AllIn(hidden_channels=100, backend="cpu").eval()
out = model(x, edges)
model.backend = "torch"
assert (out - model(x, edges)).abs().max() < 1e-4
"""


@pytest.fixture(params=dict.fromkeys([threads.together, threads.on_own_pool]))
def step(request, monkeypatch):
    monkeypatch.setattr(runtime, "together", request.param)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    model, x = AllIn(backend="cpu", walk_length=0).eval(), torch.randn(5000, 64)
    operators = model.prepare(x, awkward_graph(5000, 20_000)[0])
    yield torch.no_grad()(lambda *_: model(x, operators))
    torch.set_num_threads(before)


def test_python_threads_do_not_disturb_each_other(step):
    expected = step()
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.allclose(out, expected, atol=1e-4) for out in pool.map(step, range(8)))


@pytest.mark.parametrize(
    "shape",
    [(20_000, 100), (3000, 331), (700, 331)],
    ids=["in chunks", "in short chunks", "in bands"],
)
def test_results_do_not_depend_on_the_number_of_threads(step, monkeypatch, shape):
    f = torch.randn(shape)
    threaded = cpu.gram(f, f, 2)
    torch.set_num_threads(1)
    monkeypatch.setattr(runtime, "together", None)  # one thread must not ask for helpers
    assert torch.equal(cpu.gram(f, f, 2), threaded)


def test_an_error_on_any_thread_reaches_the_caller(step):
    @numba.njit(nogil=True)
    def fails_last(first, last, sums):
        sums[first] = np.ones(2**50 if last == 100 else 1).sum()

    with pytest.raises(MemoryError):
        runtime.run(fails_last, 100, 1e12, np.zeros(100))


def test_every_task_runs_once_with_arguments_of_each_type(step):
    @numba.njit(nogil=True)
    def add(first, last, totals, amounts):
        totals[first:last] += amounts[0] + amounts[1]

    for dtype, amounts in [("f4", (1, 0.5)), ("i8", (2, 3)), ("f8", (1, 0.5)), ("f4", (2, 0.5))]:
        runtime.run(add, 101, 1e12, totals := np.zeros(101, dtype), amounts)
        assert (totals == sum(amounts)).all()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
def test_forked_dataloader_workers(step):
    expected = step()
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 120}
    outputs = list(torch.utils.data.DataLoader(range(2), collate_fn=step, **options))
    assert len(outputs) == 2 and all(torch.allclose(out, expected, atol=1e-4) for out in outputs)


def test_a_buffer_is_reused_only_when_no_view_of_it_lives(monkeypatch):
    monkeypatch.setattr(buffers, "_pool", buffers._Pool())
    monkeypatch.setattr(buffers, "_IDLE_SECONDS", 0.5)
    like = torch.empty(0)
    view = cpu.empty(1000, 1000, like).detach()[:1]
    address, other = view.data_ptr(), cpu.empty(1000, 1000, like)
    assert other.data_ptr() != address
    del view
    assert cpu.empty(1000, 1000, like).data_ptr() == address
    deadline = time.monotonic() + 60
    while buffers._pool.spare and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not buffers._pool.spare


def test_a_huge_buffer_goes_back_to_the_system_at_once(monkeypatch):
    monkeypatch.setattr(buffers, "_pool", pool := buffers._Pool())
    for rows in 2**17 + 1, 2**10:
        cpu.empty(rows, 2**10, torch.empty(0))
        assert len(pool.spare) == (rows == 2**10)


def test_smaller_spare_buffers_make_way_and_a_loop_still_settles(monkeypatch):
    monkeypatch.setattr(buffers, "_pool", pool := buffers._Pool())

    def loop():
        return [cpu.empty(rows, 1000, torch.empty(0)).data_ptr() for rows in (300, 600, 900)]

    loop()
    assert [len(block) for block, _ in pool.spare] == [900_000]
    loop(), loop()
    kept = [block for block, _ in pool.spare]
    assert sorted(loop()) == sorted(block.ctypes.data for block in kept)


@pytest.mark.slow
def test_with_no_triton_no_writable_cache_and_narrow_vectors():
    """numba's zip locator finds no place for a cache, as when nothing is writable."""
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_LOCATOR_CLASSES": "ZipCacheLocator"}
    code = f"import sys; sys.modules['triton'] = None\n{CHECK}"
    result = subprocess.run([sys.executable, "-c", code], env=os.environ | environment)
    assert result.returncode == 0


def test_the_commands_import_no_compiler_of_their_own():
    code = "import sys, allin_fast.api.runs; assert 'torch._dynamo' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_constant_result_is_marked_as_torch_marks_it():
    ours, theirs = constant_result(lambda: 0), torch.compiler.assume_constant_result(lambda: 0)
    assert vars(ours) == vars(theirs) != {}


def test_help_imports_no_torch():
    code = "import sys, allin_fast.train, allin_fast.demo; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_an_openmp_without_the_entry_point_gets_a_pool_of_our_own(monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda path: object())
    found = runpy.run_module(threads.__name__)
    assert found["together"] is found["on_own_pool"]


@pytest.mark.parametrize("combine", ["shared", "sum"])
@pytest.mark.parametrize("sizes", [[1100], [20, 60] * 14])
@pytest.mark.parametrize("threads", [1, 2])
def test_kernels_free_all_that_they_hold(combine, sizes, threads, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    conv, (edge_index, batch, _) = FusedCovarianceConv(64, 64, combine=combine), batch_of(sizes)
    x = torch.randn(len(batch), 64).relu().requires_grad_()
    conv(x, edge_index, batch=batch).sum().backward()
    gc.collect()
    _nrt_python.memsys_enable_stats()
    request.addfinalizer(_nrt_python.memsys_disable_stats)
    before = rtsys.get_allocation_stats()
    conv(x, edge_index, batch=batch).sum().backward()
    gc.collect()
    after = rtsys.get_allocation_stats()
    assert after.mi_alloc - before.mi_alloc == after.mi_free - before.mi_free > 0
