"""How much memory counts as free."""

import pytest
import torch

from allin_fast.core import memory


def test_live_tensors_on_a_gpu_are_not_free(monkeypatch):
    sizes = {"mem_get_info": (3e9, 10e9), "memory_reserved": 7e9, "memory_allocated": 6e9}
    for name, value in sizes.items():
        monkeypatch.setattr(torch.cuda, name, lambda device, value=value: value)
    assert memory.free_bytes(torch.device("cuda")) == 4e9


@pytest.mark.parametrize(
    ("own", "limit"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("5:cpu:/other\n4:memory:/slurm/job_7", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("0::/as/the/host/names/it", "memory.max"),
    ],
)
def test_the_limit_of_any_group_above_the_process_holds(tmp_path, monkeypatch, own, limit):
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / limit).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / limit).write_text("1000\n"), (tmp_path / "own").write_text(own)
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    assert memory.free_bytes(None) < 1000
