"""Kinds of node and of edge. A user's class is that of the items liked, not of those disliked."""

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import slow
from torch_geometric.data import HeteroData

from allin_fast import Transfer

RANDOM = np.random.RandomState(0)
Y, USERS = np.arange(200) % 2, np.repeat(np.arange(200), 3)
LIKED, DISLIKED = (2 * RANDOM.randint(50, size=600) + (Y[USERS] + shift) % 2 for shift in (0, 1))
COLOUR, AGE = np.arange(100) % 2 + 0.2 * RANDOM.randn(100), RANDOM.randn(200)
BY_KIND = "--nodes @users.csv --nodes @items.csv --edges @edges.csv"


@pytest.fixture(autouse=True)
def files(tmp_path):
    users = pd.DataFrame({"id": [f"u{i}" for i in range(200)], "age": AGE, "fan": Y})
    items = pd.DataFrame({"id": [f"i{i}" for i in range(100)], "colour": COLOUR})
    ends = {
        "source": users.id[np.tile(USERS, 2)].to_numpy(),
        "target": items.id[np.r_[LIKED, DISLIKED]].to_numpy(),
    }
    edges = pd.DataFrame(ends | {"how": np.repeat(["likes", "dislikes"], 600)})
    both = pd.concat([users.assign(kind="user"), items.assign(kind="item")])
    for name, frame in {"users": users, "items": items, "edges": edges, "nodes": both}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)


@pytest.mark.parametrize(("name", "flags"), [("transfer", ""), slow("train", "--epochs 30")])
@pytest.mark.parametrize("data", [BY_KIND, "--nodes @nodes.csv --edges @edges.csv --type kind"])
def test_only_labelled_kinds_are_predicted_and_relations_stay_apart(command, name, flags, data):
    metrics, table = command(name, f"{data} --label fan --edge-type how {flags}")
    assert metrics["test"] > 0.95
    later = command("predict", f"--model @{name} {data.removesuffix('--type kind')}")
    assert later.prediction.equals(table.prediction)
    assert later.prediction.isna().tolist() == [False] * 200 + [True] * 100


@pytest.mark.slow
def test_without_the_relations_less_is_learned(command):
    assert command("transfer", f"{BY_KIND} --label fan")[0]["test"] < 0.9


def test_faults_are_named(command, tmp_path):
    for flags, message in [
        ("--type sort", "no column 'sort'"),
        ("--edge-type source", "allows 16"),
    ]:
        with pytest.raises(SystemExit, match=message):
            command("transfer", f"{BY_KIND} --label fan {flags}")
    (tmp_path / "items.csv").write_text("id,colour\nu7,1\n")
    with pytest.raises(SystemExit, match=r"line 2 of .*items\.csv.*across kinds"):
        command("transfer", f"{BY_KIND} --label fan")


def test_hetero_data():
    data = HeteroData()
    data["user"].x, data["user"].y = torch.tensor(AGE)[:, None], torch.tensor(Y)
    data["user"].train_mask, data["item"].x = torch.arange(200) < 120, torch.tensor(COLOUR)[:, None]
    for name, items in ("likes", LIKED), ("dislikes", DISLIKED):
        data["user", name, "item"].edge_index = torch.tensor(np.stack([USERS, items]))
    model = Transfer().fit(data)
    del data["user"].y
    assert (model.predict(data) == Y)[120:].mean() > 0.95
    assert model.predict_proba(data).shape == (200, 2)
    del data["user", "likes", "item"]
    with pytest.raises(ValueError, match="kinds of edge"):
        model.predict(data)
