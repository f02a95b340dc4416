"""Sparse features give what dense ones do, and are never made dense."""

import numpy as np
import pytest
import torch
from commands import Commands, only
from frames import random_edges, read
from scipy.sparse import csr_array, random_array
from torch_geometric.data import Data, HeteroData

from allin_fast import Trainer, Transfer
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.scaling import Scaling

Y, EDGES = np.arange(150) % 3, random_edges(150, 400).to_numpy()


def words(seed):
    """With signs, outliers, a column that is always filled, and one that is empty."""
    random = np.random.default_rng(seed)
    is_filled = random.random((150, 240)) < np.where(np.arange(240) % 3 == Y[:, None], 0.1, 0.02)
    x = is_filled * random.integers(-1, 5, (150, 240)) * 1.0
    x[:, 0], x[:, 1], x[:, 2] = 50 + random.normal(size=150), 0, random.random(150) < 0.7
    x[3, 0], x[4, 5], x[5, 6] = 1e6, 1e6, -1e6
    return x


@pytest.mark.parametrize("seed", range(3))
def test_scaling_is_the_same(seed):
    x, later = torch.tensor(words(seed)), torch.tensor(3 * words(seed + 9))
    dense, sparse = Scaling.fit(x), Scaling.fit(x.to_sparse())
    torch.testing.assert_close(sparse, dense)
    torch.testing.assert_close(sparse.apply(later.to_sparse()).to_dense(), dense.apply(later))


@pytest.mark.parametrize("estimator", [Transfer(no_trees=True), Trainer(epochs=10)])
def test_a_model_is_the_same_from_every_form(estimator):
    x = words(0)
    expected = estimator.fit((x, EDGES), Y).predict_proba((x, EDGES))
    of_torch = Data(x=torch.tensor(x).to_sparse_csr(), edge_index=torch.tensor(EDGES.T))
    for data in (csr_array(x), EDGES), of_torch:
        np.testing.assert_allclose(estimator.predict_proba(data), expected, atol=1e-4)
    np.testing.assert_allclose(estimator.fit(data, Y).predict_proba(data), expected, atol=1e-3)


def test_kinds_of_edge_are_the_same():
    found = []
    for x in torch.tensor(words(0)), torch.tensor(words(0)).to_sparse():
        edges = {
            ("a", name, "a"): {"edge_index": torch.tensor(EDGES[i::2].T)}
            for i, name in enumerate("uv")
        }
        data = HeteroData({"a": {"x": x, "y": torch.tensor(Y)}, **edges})
        found.append(Preprocessor()(read(data).graph).nodes.x.to_dense())
    torch.testing.assert_close(*found)


@pytest.mark.slow
@pytest.mark.parametrize("line", ["transfer", "train --epochs 2"])
def test_the_commands_take_features_that_no_memory_holds_dense(line, tmp_path, monkeypatch):
    monkeypatch.setenv("ALLIN_MEMORY_GB", "1.5")
    x = random_array((20_000, 30_000), density=2e-4, format="csr", dtype="float32", rng=0)
    arrays = {"x_data": x.data, "x_indices": x.indices, "x_indptr": x.indptr, "x_shape": x.shape}
    arrays |= {"edge_index": EDGES.T, "y": np.pad(Y, (0, 19_850), constant_values=-1)}
    (name, _, flags), run = line.partition(" "), Commands(tmp_path)
    fitted = run(name, flags, **only(**arrays))[1]
    later = run("predict", f"--model @{name}", **only(**arrays))
    np.testing.assert_allclose(later.probability_0, fitted.probability_0, atol=1e-4)
