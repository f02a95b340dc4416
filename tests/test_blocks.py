"""Blocks of rows and lean graphs give what whole matrices give."""

import pytest
from problems import VARIANTS, assert_same_step, one_step

from allin_fast import mapped
from allin_fast.nn import blocked


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(mapped, "BLOCK_ELEMENTS", 1000)
    monkeypatch.setattr(blocked, "BLOCK_FLOATS", {"cpu": 1500, "cuda": 1500})


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_step_in_blocks_on_a_shard_is_the_whole_step(variant):
    assert_same_step(one_step(variant, in_blocks=True), one_step(variant))
