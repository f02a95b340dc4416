"""`predict` uses the labels that it is given, and never one that it should not."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import cross_val_score
from torch_geometric.data import Data

from allin_fast import NodeClassifier, Tables, Trainer, Transfer

ESTIMATORS = [Transfer, partial(Trainer, epochs=60, use_labels=True)]
GROUPS, SIZE = 100, 6


def cliques(is_noise=False):
    """A node's label is that of its clique, of which its features tell nothing."""
    random, group = np.random.RandomState(0), np.arange(GROUPS).repeat(SIZE)
    y = random.randint(2, size=len(group)) if is_noise else random.randint(2, size=GROUPS)[group]
    nodes = pd.DataFrame(
        {"id": range(len(y)), "x": random.randint(2, size=len(y)), "y": y.astype(float)}
    )
    nodes["street"] = [f"street {each}" for each in random.randint(150, size=len(y))]
    edges = np.argwhere(np.triu(group[:, None] == group, 1))
    return nodes, pd.DataFrame(edges, columns=["source", "target"])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_labels_that_became_known_help_other_nodes_and_never_their_own(estimator):
    nodes, edges = cliques()
    fitted = nodes.assign(y=nodes.y.mask(nodes.id >= 420))
    # By its streets, a model could learn each clique by heart, and would need no labels.
    model = estimator().fit((fitted.drop(columns="street"), edges), "y")
    asked = nodes.id[420::SIZE]
    later = nodes.assign(y=nodes.y.mask(nodes.id.isin(asked)))
    assert (model.predict((later, edges), ids=asked) == nodes.y[asked]).mean() > 0.9
    assert (
        model.predict((nodes.drop(columns="y"), edges), ids=asked) == nodes.y[asked]
    ).mean() < 0.8
    model = estimator().fit((fitted, edges), "y")
    flipped = nodes.assign(y=nodes.y.mask(nodes.id == 500, 1 - nodes.y))
    first, second = (
        model.predict_proba((each, edges), ids=[500, 501]) for each in (nodes, flipped)
    )
    np.testing.assert_allclose(first[0], second[0], atol=1e-5)
    assert np.abs(np.log(first[1] / second[1])).max() > 0.01


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_held_out_labels_are_never_used(estimator, tmp_path):
    nodes, edges = cliques()
    nodes["part"] = np.select([nodes.id < 400, nodes.id < 450], ["train", "valid"], "test")
    data = Tables(
        nodes=nodes[:540], edges=edges[edges.target < 540], label="y", split_column="part"
    )
    model, bare = estimator().fit(data), nodes.drop(columns="y")
    np.testing.assert_allclose(*(model.predict_proba((n, edges)) for n in (nodes, bare)), atol=1e-5)
    # Without the column, the model still knows the rows that its fit held out.
    found = [model.predict_proba((n[:540].drop(columns="part"), data.edges)) for n in (nodes, bare)]
    np.testing.assert_allclose(*found, atol=1e-5)


def test_arrays_bring_labels_too_but_only_those_for_training():
    nodes, edges = cliques()
    y, ids = torch.tensor(nodes.y).long(), torch.arange(GROUPS * SIZE)
    graph = partial(Data, torch.tensor(nodes[["x"]].to_numpy()), torch.tensor(edges.to_numpy().T))
    model = Transfer().fit(graph(y=y.where(ids < 420, -1)))
    assert (model.predict(graph(y=y)) == y.numpy())[420:].mean() > 0.9
    masked = model.predict_proba(graph(y=y, train_mask=ids < 420, test_mask=ids > 500))
    np.testing.assert_allclose(masked, model.predict_proba(graph()), atol=1e-5)
    apart = Transfer().fit(graph(y=y), dict(enumerate(y[:420].tolist())))
    np.testing.assert_array_equal(apart.predict_proba(graph(y=y)), apart.predict_proba(graph()))


@pytest.mark.slow
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("is_noise", [True, False])
def test_no_score_sees_a_label_that_it_scores(estimator, is_noise):
    """Whole cliques are scored, so even where labels agree, nothing is left to tell them."""
    nodes, edges = cliques(is_noise)
    model = estimator().fit((nodes.assign(y=nodes.y.mask(nodes.id >= 300)), edges), "y")
    data = Tables(nodes=nodes, edges=edges, label="y")
    scores = [
        model.score(data),
        cross_val_score(NodeClassifier(estimator(), data), nodes.id, nodes.y, cv=2).mean(),
    ]
    scores += [model.metrics_["test"]] * is_noise
    assert max(scores) < 0.68
