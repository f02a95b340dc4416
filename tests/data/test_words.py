"""The weights of a bag of words."""

import numpy as np
import torch
from commands import GRAPH
from helpers import assert_close

from allin_fast.data.words import WordWeights
from allin_fast.distributed.ranks import ALONE


def weighted(x):
    return WordWeights.fit(x.to_sparse(), ALONE).apply(x.to_sparse()).to_dense()


def test_counts_get_the_root_of_their_tf_idf_in_any_unit():
    x = torch.poisson(torch.rand(60, 30) * torch.linspace(0.2, 2, 30))
    filled = (x > 0).sum(0)
    expected = (x * (1 + (60 / (1 + filled)).log())).sqrt() * filled / x.sqrt().sum(0)
    for units in 1, torch.logspace(-3, 3, 30):
        assert_close(weighted(x * units), torch.nn.functional.normalize(expected))


def test_signed_columns_and_empty_ones_and_empty_rows():
    x = torch.tensor([[-4.0, 9, 0, 0], [0, 0, 0, 0], [1, -1, 0, 5]])
    assert_close(
        weighted(x), torch.nn.functional.normalize(x.clamp(max=torch.tensor([9, 9, 9, 1])))
    )
    assert_close(weighted(x[:, :2]), torch.nn.functional.normalize(x[:, :2]))


def test_a_saved_model_keeps_its_weights(command):
    x = torch.poisson(0.02 + 0.1 * (torch.arange(400) % 3 == GRAPH.y[:, None])).numpy()
    fitted = command("transfer", x=x)[1].filter(like="probability")
    later = command("predict", "--model @transfer", x=x).filter(like="probability")
    np.testing.assert_allclose(later, fitted, atol=1e-5)
