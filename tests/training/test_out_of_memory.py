"""A run that meets OutOfMemoryError although the estimate let it start."""

from itertools import count

import numpy as np
import pytest
import torch

from allin_fast.training import loop
from allin_kernels import choices

FLAGS = "--epochs 6 --hidden-channels 16 --num-layers 2 --no-use-labels"


def fail_at(monkeypatch, *steps):
    numbers, backpropagate = count(1), loop.backpropagate

    def failing(*arguments):
        if next(numbers) in steps:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return backpropagate(*arguments)

    monkeypatch.setattr(loop, "backpropagate", failing)


def test_it_goes_on_in_chunks(command, monkeypatch, caplog):
    whole = command("train", FLAGS)[1]
    fail_at(monkeypatch, 4)
    metrics, table = command("train", FLAGS)
    assert "goes on in chunks" in caplog.text and "chunks" in metrics["runs"][0]["plan"][0]
    np.testing.assert_allclose(table.probability_0, whole.probability_0, atol=2e-3)


def test_else_it_ends_with_a_message_and_a_checkpoint_that_has_the_tuning(command, monkeypatch):
    whole = command("train", FLAGS)[1]
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="error: out of memory"):
        fail_at(patch, 4, 5)
        patch.setattr(choices, "made", {"a card: gram": "library"})
        command("train", FLAGS)
    monkeypatch.setattr(choices, "made", {})
    assert command("train", f"{FLAGS} --resume")[1].equals(whole)
    assert choices.made == {"a card: gram": "library"}
