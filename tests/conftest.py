import os
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")  # must precede the kernels' definitions
os.environ.setdefault("ALLIN_CACHE_DIR", str(Path(__file__).parents[1] / "build/cache"))
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

from allin_fast.ops import backends, verdicts  # noqa: E402

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a CUDA GPU")
needs_triton = pytest.mark.skipif(not backends._HAS_TRITON, reason="Triton is not installed")
interpreted = pytest.mark.skipif(HAS_GPU, reason="the kernels run on the GPU instead")


def slow(*values):
    """One case of a parametrised test, which `make check` leaves out."""
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The interpreter is slow, so the quick tier keeps it for the kernels' shorter tests."""
    longest = "test_segment_product", "test_input_layer", "test_a_matrix_with", "test_epilogue["
    for item in items:
        is_quick = item.path.parent.name == "kernels" and not item.name.startswith(longest)
        if "[interpreter" in item.name and not is_quick:
            item.add_marker(pytest.mark.slow)


class Target(NamedTuple):
    backend: str
    device: str


@pytest.fixture(
    params=[
        pytest.param(Target("torch", "cpu"), id="torch"),
        pytest.param(Target("cpu", "cpu"), id="cpu"),
        pytest.param(Target("triton", "cpu"), id="interpreter", marks=[needs_triton, interpreted]),
        pytest.param(Target("triton", "cuda"), id="triton-gpu", marks=[needs_triton, needs_gpu]),
        pytest.param(Target("torch", "cuda"), id="torch-gpu", marks=needs_gpu),
    ]
)
def target(request, monkeypatch):
    """A backend and a device. Fresh buffers hold NaN, so an unwritten element shows."""
    kernels = backends.kernels(request.param.backend)
    allocate = kernels.empty
    monkeypatch.setattr(kernels, "empty", lambda *shape: allocate(*shape).fill_(torch.nan))
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")  # a command may have changed it


@pytest.fixture(autouse=True)
def no_twin_stands_in():
    """A twin in place of a faulty kernel would pass that kernel's tests."""
    yield
    assert not any(verdicts._faults.values()), verdicts._faults


@pytest.fixture(autouse=True)
def no_real_host(monkeypatch):
    """A loader that misses its files must fail here, not try the dataset's real host."""
    from allin_fast.data.readers import download

    fetch = download._fetch

    def on_loopback(url, folder):
        assert url.startswith("http://127.0.0.1:"), f"a test tried to download {url}"
        return fetch(url, folder)

    monkeypatch.setattr(download, "_fetch", on_loopback)


@pytest.fixture
def data_root():
    if "ALLIN_DATA" not in os.environ:
        pytest.skip("set ALLIN_DATA to a folder of real datasets")
    return Path(os.environ["ALLIN_DATA"])


@pytest.fixture
def command(tmp_path):
    from commands import Commands

    return Commands(tmp_path)
