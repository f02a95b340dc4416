"""One absurd cell, and other input that would give a wrong answer without a word."""

import numpy as np
import pandas as pd
import pytest
import torch
from commands import GRAPH, only
from helpers import planted

from allin_fast.data.scaling import Scaling

SPARSE = planted(200, 300, 6, 3)
ARRAYS = only(
    edge_index=SPARSE.edge_index, x=SPARSE.x.double() + torch.eye(6)[SPARSE.y], y=SPARSE.y
)
FITS = [("transfer", ""), ("train", "--epochs 30")]
BOTH = "--nodes @nodes.csv --edges @edges.csv"


def with_cell(matrix, place, value):
    changed = matrix.double().clone()
    changed[place] = value
    return changed


@pytest.mark.slow
@pytest.mark.parametrize(("name", "flags"), FITS)
def test_one_cell_at_predict_leaves_the_other_rows(command, caplog, name, flags):
    arrays = ARRAYS | {"edge_weight": torch.rand(300) + 1, "edge_attr": torch.randn(300, 2)}
    table = command(name, flags, **arrays)[1]
    assert "capped" not in caplog.text
    for key, place in ("x", (7, 0)), ("edge_attr", (7, 1)), ("edge_weight", 7):
        for value in 999, 1e300:
            caplog.clear()
            changed = arrays | {key: with_cell(arrays[key], place, value)}
            later = command("predict", f"--model @{name}", **changed)
            assert (later.prediction != table.prediction).drop(
                7
            ).mean() < 0.05 and "capped" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(("name", "flags"), FITS)
def test_one_cell_when_fitting_costs_under_two_points(command, name, flags):
    is_rare = torch.arange(300) % 7 == 0
    x, y = torch.cat([is_rare[:, None], GRAPH.x], 1), is_rare.long()
    flags += " --keep 0"
    clean = command(name, flags, x=x, y=y)[0]["test"]
    for place, value in ((1, 0), 999999), ((7, 0), -1e300), ((0, 1), 1e30):
        spoilt = command(name, flags, x=with_cell(x, place, value), y=y)[0]["test"]
        assert spoilt > clean - 0.02 > 0.9  # the majority gets 0.86


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("value", [999999, -1e300])
def test_outliers_do_not_move_the_scaling(count, value):
    rare = (torch.arange(400) % 10 == 0).double()
    x = torch.stack([torch.randn(400).double(), rare, 1 - rare, rare * torch.rand(400)], 1)
    clean, spoilt = (
        Scaling.fit(each).apply(x) for each in (x, with_cell(x, slice(1, 1 + count), value))
    )
    assert (clean - spoilt).abs().max() < 0.15 * clean.abs().max()
    assert torch.equal(clean[:, 1:], spoilt[:, 1:])


def test_a_heavy_tail_is_not_cut():
    x = (1 / torch.linspace(1e-3, 1, 1000))[:, None]
    assert Scaling.fit(x).bounds[1] > x.max()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_weight": np.full(1500, 1e40)}, r"edge weight 1e\+40"),
        ({"y": np.linspace(1, 2, 300) * 1e200}, r"label 1e\+200"),
    ],
)
def test_what_would_overflow_is_named(command, changes, message):
    with pytest.raises(SystemExit, match=message):
        command("transfer", **changes)


@pytest.fixture
def save(tmp_path):
    pd.DataFrame(GRAPH.edge_index.T, columns=["source", "target"]).to_csv(
        tmp_path / "edges.csv", index=False
    )
    columns = {"id": range(300), "size": GRAPH.x[:, 0], "plan": GRAPH.y, "code": 10 * GRAPH.y + 10}
    columns["region"] = np.array(["North", "South"])[np.arange(300) % 2]
    return lambda **changes: pd.DataFrame(columns | changes).to_csv(
        tmp_path / "nodes.csv", index=False
    )


def test_columns_that_changed_are_named(command, save, caplog):
    save()
    command("transfer", f"{BOTH} --label plan --encoder none")
    for changes, message in [
        ({"region": "West"}, "'region', such as 'West'"),
        ({"size": None}, "'size' is empty"),
        ({"size": 100 * GRAPH.x[:, 0]}, "in 'size'"),
        ({"size": GRAPH.x[:, 0] / 100}, "in 'size'. Another unit"),
    ]:
        caplog.clear()
        save(**changes)
        command("predict", f"--model @transfer {BOTH}")
        assert message in caplog.text


def test_whole_floats_are_the_same_categories_and_classes(command, save, caplog):
    save(plan=[f"{y}.0" if i % 2 else y for i, y in enumerate(GRAPH.y.tolist())])
    table = command("transfer", f"{BOTH} --label plan --categorical code --encoder none")[1]
    assert sorted(set(table.prediction)) == ["0", "1", "2"] and "'0' (100)" in caplog.text
    assert "Left out as a copy of the label: 'code'" in caplog.text
    save(code=10.0 * GRAPH.y + 10)
    assert command("predict", f"--model @transfer {BOTH}").equals(table.drop(columns="split"))


@pytest.mark.slow
def test_a_copy_of_values_and_the_label_minus_one_are_noticed(command, save, caplog):
    save(plan=GRAPH.x[:, 0].exp())
    command("transfer", f"{BOTH} --label plan --encoder none")
    assert "Left out as a copy of the label: 'size'" in caplog.text
    caplog.clear()
    save(plan=GRAPH.y - 1)
    command("transfer", f"{BOTH} --label plan --ignore code --encoder none")
    assert "--missing=-1" in caplog.text and "a copy" not in caplog.text
    table = command("transfer", f"{BOTH} --label plan --missing=-1 --encoder none")[1]
    assert set(table.prediction) == {"0", "1"}
