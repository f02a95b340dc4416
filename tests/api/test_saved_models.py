"""predict and embed, and the files that they open."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import GRAPH, only
from folders import chains
from helpers import planted

from allin_fast import AllIn
from allin_fast.migrations.files import FORMATS

FIXTURES = Path(__file__).parents[1] / "fixtures"
OTHER = planted(300, 1500, 8, 3, seed=1)
FITS = [
    ("transfer", ""),
    ("transfer", "--no-features --directed"),
    ("train", "--epochs 3 --use-labels"),
    ("train", "--epochs 2 --recipe paper"),
]


def collection():
    y, sizes, edges, atoms = chains()
    edges = np.concatenate(
        [each + at for each, at in zip(edges, sizes.cumsum() - sizes, strict=True)]
    )
    return only(edge_index=edges.T, x=atoms, y=y, batch=np.repeat(np.arange(60), sizes))


@pytest.mark.parametrize(("name", "flags"), FITS)
def test_a_saved_model_reproduces_its_predictions(command, name, flags):
    table = command(name, flags, y=GRAPH.x[:, 0])[1]
    again = command("predict", f"--model @{name}", y=None)
    np.testing.assert_allclose(again.prediction, table.prediction, atol=1e-5)


@pytest.mark.parametrize(("name", "flags"), FITS[:3])
def test_a_node_model_needs_its_old_nodes(command, name, flags):
    table = command(name, flags)[1]
    grown = only(
        x=torch.cat([GRAPH.x, GRAPH.x[:10] + 0.1]),
        edge_index=torch.cat([GRAPH.edge_index, torch.arange(10) + torch.tensor([[0], [300]])], 1),
    )
    again = command("predict", f"--model @{name}", **grown)
    assert len(again) == 310 and (again.prediction[:300] == table.prediction).mean() > 0.95
    other = only(x=OTHER.x, edge_index=OTHER.edge_index)
    with pytest.raises(SystemExit, match="--allow-new-graph"):
        command("predict", f"--model @{name}", **other)
    assert len(command("predict", f"--model @{name} --allow-new-graph", **other)) == 300


def test_old_nodes_are_found_in_any_order(command):
    table, order = command("transfer")[1], torch.randperm(300)
    shuffled = only(x=GRAPH.x[order], edge_index=order.argsort()[GRAPH.edge_index])
    again = command("predict", "--model @transfer", **shuffled)
    np.testing.assert_allclose(again.probability_0, table.probability_0[order.numpy()], atol=1e-3)


@pytest.mark.parametrize(("name", "flags"), [("transfer", ""), ("train", "--epochs 3")])
def test_a_graph_is_predicted_alike_alone(command, name, flags):
    arrays = collection()
    table = command(name, flags, **arrays | {"y": arrays["y"] * 1.0})[1]
    size = (arrays["batch"] == 0).sum()
    alone = only(edge_index=arrays["edge_index"][:, : size - 1], x=arrays["x"][:size])
    (value,) = command("predict", f"--model @{name}", **alone).prediction
    assert value == pytest.approx(table.prediction[0], abs=1e-3)


def test_a_link_model_scores_pairs(command):
    table = command("transfer", "--task link")[1]
    with pytest.raises(SystemExit, match="edge_label_index"):
        command("predict", "--model @transfer")
    pairs = np.array([[0, 7, 3], [7, 0, 9]])
    again = command("predict", "--model @transfer", edge_label_index=pairs)
    assert list(again) == list(table)[:-1] and again.source.tolist() == [0, 7, 3]
    assert again.prediction[0] == pytest.approx(again.prediction[1], abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{"x": GRAPH.x[:, :7]}, {"x": None}, {"edge_attr": np.ones(1500)}]
)
def test_wrong_columns_are_refused(command, changes):
    command("transfer", "--encoder none")
    with pytest.raises(SystemExit, match="but the model was fitted on"):
        command("predict", "--model @transfer", **changes)


def test_embed(command):
    nodes = command("embed", y=None)
    assert nodes["id"].tolist() == list(range(300)) and nodes["format"] == 1
    assert nodes["embedding"].shape == (300, AllIn.from_pretrained().out_channels)
    command("transfer")
    np.testing.assert_allclose(
        command("embed", "--model @transfer")["embedding"], nodes["embedding"]
    )
    assert len(command("embed", **collection())["embedding"]) == 60


def test_embed_ignores_pairs(command):
    found = command("embed", edge_label_index=np.array([[0, 1], [2, 3]]))
    assert found["id"].tolist() == list(range(300)) and len(found["embedding"]) == 300


def test_a_newer_or_damaged_model_is_refused(command, tmp_path, monkeypatch):
    path = tmp_path / "train/model.safetensors"
    with monkeypatch.context() as patch:
        patch.setitem(FORMATS, "train", 99)
        command("train", "--epochs 1")
    with pytest.raises(SystemExit, match="newer allin_fast"):
        command("predict", "--model @train")
    command("train", "--epochs 1")
    whole = path.read_bytes()
    for damaged in (
        whole[:-9],
        whole[:-1] + bytes([whole[-1] ^ 1]),
        whole.replace(b"hops", b"hips"),
        whole.replace(b"F32", b"I32"),
        b"",
    ):
        path.write_bytes(damaged)
        with pytest.raises(SystemExit, match="damaged"):
            command("predict", "--model @train")


@pytest.mark.parametrize("name", ["train-1", "transfer-1"])
def test_released_formats_still_open(command, name):
    graph = planted(20, 50, 3, 2)
    table = command(
        "predict", f"--model {FIXTURES / name}", **only(edge_index=graph.edge_index, x=graph.x)
    )
    expected = pd.read_csv(FIXTURES / name / "predictions.csv")
    np.testing.assert_allclose(table.prediction, expected.prediction, atol=1e-3)


def test_a_released_checkpoint_and_table_model_still_open(command, tmp_path):
    """The checkpoint is from the second of three epochs, and the model from the third."""
    shutil.copytree(FIXTURES / "tables-1", tmp_path / "old")
    (tmp_path / "train").mkdir()
    shutil.move(tmp_path / "old/checkpoint.safetensors", tmp_path / "train")
    tables = "--nodes @old/nodes.csv --edges @old/edges.csv"
    expected = pd.read_csv(tmp_path / "old/predictions.csv", dtype={"id": str})
    flags = "--label spend --epochs 3 --hidden-channels 4 --eval-every 1 --dropout 0 --resume"
    resumed = command("train", f"{tables} {flags}")[1]
    for table in resumed, command("predict", f"--model @old {tables}"):
        assert table.id.tolist() == expected.id.tolist()
        np.testing.assert_allclose(table.prediction, expected.prediction, atol=1e-3)
