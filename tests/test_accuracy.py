"""Floors on made-up graphs, in each of which one thing tells the labels: edges, features or K.

Chance is 0.25. Each floor holds by a margin on the seeds 0 to 7.
"""

from typing import NamedTuple

import numpy as np
import pytest
from conftest import slow
from sklearn.base import clone

from allin_fast import Trainer, Transfer
from allin_fast.adaptation import fitting, plans
from allin_fast.adaptation.heads.covariance import Covariance

NODES, CLASSES = 600, 4
Y = np.arange(NODES) % CLASSES
seeds = pytest.mark.parametrize("seed", [0, slow(1)])
both = pytest.mark.parametrize("estimator", [Transfer(), Trainer(epochs=30)], ids=repr)


class MadeUp(NamedTuple):
    columns: int
    signal: float  # the spread of the classes' means in each column, where the noise is 1
    homophily: float  # the share of edges that are made to stay within a class
    labels: int

    def accuracy(self, estimator, seed, **changes):
        """On the nodes whose labels the fit did not see."""
        random = np.random.RandomState(seed)
        x = self.signal * random.randn(CLASSES, self.columns)[Y]
        x += random.randn(NODES, self.columns)
        source, target = random.randint(NODES, size=(2, 4 * NODES))
        stays = random.rand(len(source)) < self.homophily
        target = np.where(stays, target - Y[target] + Y[source], target)
        data = x, np.stack([source, target])

        model = clone(estimator).set_params(seed=seed, **changes)
        model.fit(data, dict(enumerate(Y[: self.labels])))
        return (model.predict(data) == Y)[self.labels :].mean()


@both
@seeds
def test_where_the_edges_matter(estimator, seed):
    problem = MadeUp(columns=8, signal=0, homophily=0.75, labels=300)
    assert problem.accuracy(estimator, seed) > 0.85
    assert problem.accuracy(estimator, seed, no_graph=True) < 0.35


@both
@seeds
def test_where_the_features_matter(estimator, seed):
    problem = MadeUp(columns=32, signal=0.7, homophily=0, labels=300)
    assert problem.accuracy(estimator, seed) > 0.85
    assert problem.accuracy(estimator, seed, no_features=True) < 0.35


# So few labels cannot find the classes among so many columns. The covariance of all the nodes can.
FEW_LABELS = MadeUp(columns=200, signal=0.25, homophily=0, labels=16)


@pytest.mark.parametrize(
    "estimator",
    [
        Trainer(epochs=60, num_layers=1, hops=0, residual_scale=3.0),
        Trainer("paper", epochs=40, num_layers=1, hidden_channels=40, lr=0.01, projection_dim=None),
    ],
    ids=["default", "paper"],
)
@seeds
def test_where_k_matters_to_the_network(estimator, seed):
    with_k, without = (FEW_LABELS.accuracy(estimator, seed, operators=o) for o in ("IAK", "IA"))
    assert with_k > 0.6 and with_k > without + 0.07


@seeds
def test_where_k_matters_to_the_heads(seed, monkeypatch):
    def without_covariance(*arguments):
        plan = plans.node_plan(*arguments)
        return plan._replace(candidates=[c for c in plan.candidates if c.head is not Covariance])

    with_k = FEW_LABELS.accuracy(Transfer("none"), seed)
    monkeypatch.setattr(fitting, "node_plan", without_covariance)
    assert with_k > 0.7 and with_k > FEW_LABELS.accuracy(Transfer("none"), seed) + 0.07
