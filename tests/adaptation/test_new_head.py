"""A new kind of head takes one class, and one line in the plan."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from commands import GRAPH, PART
from torch import Tensor

from allin_fast import Transfer
from allin_fast.adaptation import fitting, plans
from allin_fast.adaptation.heads.head import Candidate, Head, joined
from allin_fast.adaptation.heads.trees import secants


@dataclass(frozen=True)
class Wave(Head):
    """A multiple of a fast cosine of the first column, which no other head can follow."""

    kind = "wave"

    weight: Tensor  # [1, outputs]

    @staticmethod
    def wave(rows):
        return (40 * rows[:, :1]).cos()

    @classmethod
    def fit(cls, names, problem, **options):
        rows, count = joined(problem.held, names), problem.left_out
        wave = cls.wave(rows[:count])
        head = cls(wave.T @ problem.held_targets[:count] / wave.square().sum())
        return head, head(rows, problem.backend)

    def __call__(self, rows, backend):
        return self.wave(rows) @ self.weight

    def slopes(self, rows, directions, backend):
        shares = torch.zeros_like(rows)
        shares[:, 0] = ((self(rows, backend) - self.weight) * directions).sum(1)
        return secants(shares, rows)

    def scaled(self, gains):
        return replace(self, weight=self.weight * gains)


@pytest.fixture
def in_the_plan(monkeypatch):
    def node_plan(*arguments):
        plan = plans.node_plan(*arguments)
        plan.candidates.append(Candidate(Wave, ["own"]))
        return plan

    monkeypatch.setattr(fitting, "node_plan", node_plan)


@pytest.mark.usefixtures("in_the_plan")
def test_a_new_head_is_fitted_saved_loaded_and_predicts(tmp_path):
    x = torch.linspace(-1, 1, 300)[torch.randperm(300), None]
    x /= x.std(correction=0)  # as the heads see it
    data, y = (x, GRAPH.edge_index), Wave.wave(x)[:, 0].numpy()
    model = Transfer("none", no_trees=True).fit(data, np.where(PART < 3, y, np.nan))
    assert any(isinstance(head, Wave) for head in model.model_.heads.heads)
    assert np.abs(model.predict(data) - y)[PART >= 3].mean() < 0.1  # the mean's error is 0.64
    assert model.explain(data, range(20)).shares.own.median() > 0.8

    model.save(tmp_path)
    assert np.array_equal(Transfer.load(tmp_path).predict(data), model.predict(data))
