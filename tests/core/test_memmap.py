"""Matrices in temporary files."""

from pathlib import Path

import pytest
import torch

from allin_fast.core import memmap
from allin_fast.errors import InputError


def test_spilled_rows_come_back_in_any_order(monkeypatch):
    monkeypatch.setattr(memmap, "BLOCK_ELEMENTS", 1000)
    matrix, rows = torch.randn(700, 9), torch.randint(700, (900,))
    kept = memmap.spilled(matrix.split(64))
    assert torch.equal(memmap.taken(kept, rows), matrix[rows])
    assert torch.equal(memmap.loaded(kept[:, 2:5]), matrix[:, 2:5])
    assert memmap.spilled([matrix[:0]]).shape == (0, 9)


@pytest.mark.parametrize("rows", [1, 100_000])
def test_a_full_temporary_folder_is_named(monkeypatch, rows):
    if not (full := Path("/dev/full")).exists():
        pytest.skip("needs /dev/full")
    monkeypatch.setattr(memmap, "TemporaryFile", lambda: full.open("w+b"))
    with pytest.raises(InputError, match=r"No space.*TMPDIR"):
        memmap.spilled([torch.ones(rows, 4)])
