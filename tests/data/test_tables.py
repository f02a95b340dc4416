"""From tables to predictions and a report, and on to later tables."""

import re

import numpy as np
import pandas as pd
import pytest
from commands import GRAPH, PART
from folders import chains

from allin_fast import Tables, Transfer

BOTH = "--nodes @nodes.csv --edges @edges.csv"
IDS = np.array([f"{row:04}" for row in range(300)], object)
PLANS = np.array(["=1+1", "<script>", "None"], object)


@pytest.fixture
def tables(tmp_path):
    nodes = pd.DataFrame(GRAPH.x.numpy()).add_prefix("f")
    nodes = nodes.assign(id=IDS, plan=PLANS[GRAPH.y], city=np.array(["a", "b"])[PART % 2])
    nodes["part"] = np.array(["train"] * 3 + ["valid", "test"])[PART]
    edges = pd.DataFrame(IDS[GRAPH.edge_index.T], columns=["source", "target"])
    edges["amount"] = np.random.RandomState(0).standard_cauchy(1500)
    save(tmp_path, nodes, edges)
    return nodes, edges


def save(folder, nodes, edges):
    nodes.to_csv(folder / "nodes.csv", index=False)
    edges.to_csv(folder / "edges.csv", index=False)


@pytest.mark.parametrize(("name", "flags"), [("transfer", ""), ("train", "--epochs 20")])
def test_fit_and_predict(command, tables, tmp_path, name, flags):
    nodes, edges = tables
    metrics, table = command(name, f"{BOTH} --label plan --split-column part --baselines {flags}")
    assert table.id.tolist() == list(IDS) and table.split.tolist() == nodes.part.tolist()
    assert (table.prediction == nodes.plan)[PART == 4].mean() == metrics["test"] > 0.8
    escaped = pd.read_csv(tmp_path / name / "predictions.csv", dtype=str, keep_default_na=False)
    assert set(escaped.prediction) == {"'=1+1", "<script>", "None"} and escaped.id[7] == "0007"

    page = (tmp_path / name / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and not re.search("<script|https?:|src=", page)
    ours, majority = map(float, re.findall(r"</th><td>([\d.]+)%</td></tr>", page))
    alone = float(re.search(r"Without the links, the accuracy is ([\d.]+)%", page)[1])
    assert ours == pytest.approx(100 * metrics["test"], abs=0.1) and majority < 45 < alone < ours
    assert sum(map(int, re.findall(r'\)">(\d+)</td>', page))) == 60
    assert page.count("<polyline") == 2 * (name == "train")

    later = nodes.drop(columns=["plan", "part"]).iloc[::-1, ::-1]
    save(tmp_path, pd.concat([later, later[:1].assign(id="new", city="c")]), edges)
    again = command("predict", f"--model @{name} {BOTH}")
    assert again.id.tolist() == [*IDS[::-1], "new"]
    assert (again.prediction[299::-1].to_numpy() == table.prediction).mean() > 0.98
    save(tmp_path, later.drop(columns="f3"), edges)
    with pytest.raises(SystemExit, match="no column 'f3'"):
        command("predict", f"--model @{name} {BOTH}")
    save(tmp_path, later[:20], edges[:0])
    with pytest.raises(SystemExit, match="only 20 of the 300"):
        command("predict", f"--model @{name} {BOTH}")
    with pytest.raises(SystemExit, match="fitted on tables"):
        command("predict", f"--model @{name}")


@pytest.mark.slow
@pytest.mark.parametrize("weight", [None, "amount"])
def test_cents_and_euros_predict_alike(tables, weight):
    nodes, edges = tables
    results = []
    for unit in 1, 100:
        amount = unit * (edges.amount.abs() if weight else edges.amount)
        data = Tables(nodes=nodes, edges=edges.assign(amount=amount), label="plan", weight=weight)
        results.append((model := Transfer().fit(data)).predict_proba(data))
    np.testing.assert_allclose(*results, atol=2e-3)
    assert list(model.classes_) == sorted(PLANS)
    assert model.predict_table(data).prediction.tolist() == model.predict(data).tolist()


@pytest.mark.slow
def test_an_edge_list_alone(command, tables, tmp_path):
    table = command("transfer", "--edges @edges.csv --task link")[1]
    assert set(table.source) <= set(IDS)
    (tmp_path / "pairs.csv").write_text("source,target\n0007,0001\n")
    again = command("predict", "--model @transfer --edges @edges.csv --pairs @pairs.csv")
    assert again[["source", "target"]].to_numpy().tolist() == [["0007", "0001"]]
    assert sorted(command("embed", "--edges @edges.csv")["id"]) == list(IDS)


def test_many_graphs_that_number_their_own_nodes(command, tmp_path):
    y, sizes, edges, atoms = chains()
    owner = np.repeat(np.arange(60), sizes)
    nodes = pd.DataFrame({"mol": owner, "atom": np.char.add("a", atoms.astype(str)), "y": y[owner]})
    nodes["id"] = nodes.groupby("mol").cumcount()
    bonds = pd.DataFrame(np.concatenate(edges), columns=["source", "target"])
    nodes = nodes.sample(frac=1, random_state=0)
    save(tmp_path, nodes, bonds.assign(mol=np.repeat(np.arange(60), sizes - 1)))
    table = command("transfer", f"{BOTH} --graph-id mol --label y")[1]
    assert table.id.tolist() == list(map(str, nodes.mol.unique()))
    assert table.prediction.tolist() == list(map(str, y[nodes.mol.unique()]))


def test_a_class_for_each_row_is_refused(command, tables):
    with pytest.raises(SystemExit, match="180 classes among 180"):
        command("transfer", f"{BOTH} --label f0 --task classes --split-column part")
