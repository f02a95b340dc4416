"""What `Transfer` keeps when it is saved."""

from pathlib import Path

import numpy as np
import pytest
from commands import GRAPH, MASKS
from sklearn.base import clone
from torch_geometric.data import Data

from allin_fast import Transfer


@pytest.mark.parametrize(
    "arguments",
    [
        {"encoder": "random", "metric": "f1", "split": 1, "seed": 3, "directed": True},
        {"encoder": "none", "task": "regression"},
        {"finetune": True},
    ],
)
def test_a_loaded_model_refits_as_it_was_fitted(tmp_path, monkeypatch, arguments):
    monkeypatch.setattr("allin_fast.adaptation.fitting._FINETUNE_STEPS", 2)
    masks = {name: np.stack([mask, mask[::-1]], 1) for name, mask in MASKS.items()}
    data = Data(GRAPH.x, GRAPH.edge_index, y=GRAPH.y, **masks)
    (model := Transfer(**arguments).fit(data)).save(tmp_path)
    loaded = Transfer.load(tmp_path)
    assert loaded.get_params() == model.get_params()
    assert clone(loaded).fit(data).predict_table(data).equals(model.predict_table(data))


def test_a_model_of_format_1_keeps_what_it_shows():
    folder = Path(__file__).parents[1] / "fixtures/c397240"
    nodes, links = (Transfer.load(folder / f"transfer-{name}") for name in ("nodes", "links"))
    assert (nodes.encoder, nodes.directed, links.task) == ("v1", True, "link")
    refitted = clone(links).fit(Data(GRAPH.x, GRAPH.edge_index))
    assert refitted.model_.extractor.encoder.config.architecture == "paper"
