"""No column is lost for the way that it was written."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from frames import columns_of, random_edges, read
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor

from allin_fast import Tables, Trainer, Transfer

RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(30, 12)).round(4)


def features(cells, **options):
    nodes = pd.DataFrame({"id": range(len(cells)), "c": cells})
    return read(Tables(nodes=nodes, **options), task="none")


@pytest.mark.parametrize(
    "written",
    [
        lambda v: str(v.tolist()),
        lambda v: json.dumps(v.tolist(), separators=(",", ":")),
        lambda v: str(tuple(v.tolist())),
        lambda v: str(list(v)),
        lambda v: "{" + ",".join(map(str, v)) + "}",
        lambda v: " ".join(map(str, v)),
        lambda v: ";".join(map(str, v)),
        lambda v: repr(torch.tensor(v)),
        lambda v: repr(v.astype("float32")),
        str,
        torch.tensor,
    ],
)
def test_a_vector_is_read_however_it_was_saved(written):
    x = features([*map(written, VECTORS), None]).graph.nodes.x
    np.testing.assert_allclose(x[:30, :12], VECTORS, atol=1e-6)
    assert x[:, 12].tolist() == [0] * 30 + [1]


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ([str(np.arange(2000) / 2 + i) for i in range(3)], "cut short"),
        (["[0.5, 1]", "[2.5]"], "2 numbers"),
    ],
)
def test_a_damaged_vector_is_refused_unless_it_is_ignored(cells, problem):
    with pytest.raises(ValueError, match=problem):
        features(cells)
    assert not columns_of(features(cells, ignore="c"))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["(1,234.50)", "2,000.25", "(7.5)"], "number"),
        (["1 234.5", "2 000.25", "7.5"], "number"),
        (["[draft] a", "[final] b"] * 20, "category"),
        (["2021-07", "2021-08", "2022-01"], "date"),
        (pd.Categorical([100, 103, 109] * 10), "category"),
        ([torch.tensor(0.5), torch.tensor(2.0), torch.tensor(7.0)], "number"),
    ],
)
def test_the_kind_of_a_column(cells, kind):
    assert columns_of(features(cells)) == {"c": kind}


@pytest.mark.parametrize("words", [["red wine", "tea", "milk"], [3, 17, 40]])
def test_lists_of_keywords_are_the_same_from_text(words):
    lists = [[each for each in words if RANDOM.random() < 0.6] for _ in range(40)]
    as_lists, as_text = (features(each).graph.nodes.x for each in (lists, list(map(str, lists))))
    torch.testing.assert_close(as_text, as_lists)


def test_spellings_of_one_category_are_one():
    x = features(["New York", "NEW  YORK ", "new york", "Paris"]).graph.nodes.x
    assert x.tolist() == [[1, 0]] * 3 + [[0, 1]]


CITY = RANDOM.integers(600, size=4000)
CITIES = pd.DataFrame({"id": range(4000), "city": [f"city{each}" for each in CITY]})
OF_CITY = RANDOM.choice(["a", "b"], 600)[CITY]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Transfer, Trainer])
def test_hundreds_of_categories_are_all_used(kind, tmp_path):
    data = CITIES.assign(l=np.where(CITIES.id < 3400, OF_CITY, None)), random_edges(4000, 4000)
    kind().fit(data, "l").save(tmp_path)
    model = kind.load(tmp_path)
    assert (model.predict(data) == OF_CITY)[3400:].mean() > 0.95
    assert model.explain(data, [3500]).importance.column[0] == "city"


@pytest.mark.slow
@pytest.mark.parametrize("place", ["edge", "source"])
def test_hundreds_of_categories_tell_the_label_of_an_edge(place):
    edges = pd.DataFrame({"source": range(4000), "target": 4000 + RANDOM.integers(50, size=4000)})
    edges["l"] = np.where(CITIES.id < 3400, OF_CITY, None)
    given = {"edges": edges.assign(city=CITIES.city)}
    if place == "source":
        given = {"edges": edges, "nodes": CITIES, "unknown_ids": "add"}
    data = Tables(**given, edge_label="l")
    assert (Transfer().fit(data).predict(data) == OF_CITY)[3400:].mean() > 0.95


@pytest.mark.slow
def test_history_on_unlabelled_edges_is_used():
    skill, edges = RANDOM.normal(size=300), random_edges(300, 6000).assign(t=range(6000))
    is_asked = RANDOM.random(6000) < 0.06
    edges["points"] = np.where(is_asked, np.nan, skill[edges.source])
    edges["won"] = pd.Series(skill[edges.source] > 0).where(is_asked)
    data = Tables(edges=edges, edge_label="won", time="t", history="points")
    assert Transfer(directed=True, no_baselines=True).fit(data).metrics_["test"] > 0.95


def test_tensors_in_networkx_are_vectors():
    graph = nx.Graph()
    graph.add_nodes_from((i, {"v": torch.tensor(each)}) for i, each in enumerate(VECTORS))
    np.testing.assert_array_equal(read(graph, task="none").graph.nodes.x, VECTORS)


@pytest.mark.parametrize("is_hetero", [False, True])
def test_edges_as_a_sparse_matrix_are_the_same_edges(is_hetero):
    edges = torch.tensor(random_edges(30, 60).drop_duplicates().to_numpy().T)
    arrays = {"edge_index": edges, "edge_weight": torch.rand(edges.shape[1]) + 1}
    data = Data(x=torch.tensor(VECTORS), **arrays)
    if is_hetero:
        data = HeteroData({"a": {"x": data.x}, ("a", "to", "a"): arrays})
    graphs = [read(each, task="link").graph.edges for each in (data, ToSparseTensor()(data))]
    before, after = (sorted(zip(*e.index.tolist(), e.weight.tolist(), strict=True)) for e in graphs)
    assert before == after


@pytest.mark.parametrize("estimator", [Transfer(no_trees=True), Trainer(epochs=40)])
def test_a_gap_in_an_array_is_filled_and_marked(estimator):
    x, y = RANDOM.normal(size=(200, 2)), RANDOM.integers(2, size=200)
    x[y == 1, 0] = np.nan
    data = x, random_edges(200, 300).to_numpy()
    found = estimator.fit(data, np.where(np.arange(200) < 120, y, -1)).predict(data)
    assert (found == y)[120:].mean() > 0.9
    assert np.isfinite(estimator.predict_proba((x[:, ::-1], data[1]))).all()
