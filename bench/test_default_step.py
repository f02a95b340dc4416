"""A step of the network that `train` runs by default on ogbn-arxiv, with its head and optimiser."""

import pytest
import torch

from allin_fast.diagnosis.contest import Contest

compiled = pytest.param("pytorch_compiled", marks=pytest.mark.full)


@pytest.mark.parametrize("who", ["allin_fast", "pytorch", compiled, "GCN"])
def test_default_step(checked, workload, who):
    contest = Contest(workload)
    loss, expected = contest.losses(who)
    loss = torch.compile(loss) if "compiled" in who else loss
    checked(
        lambda: contest.step(loss),
        lambda: contest.without_dropout(expected),
        actual=lambda: contest.without_dropout(loss),
    )
