"""Edge lists and graph files, as other programs write them."""

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io

from allin_fast import Tables
from allin_fast.data.tables.reading import read_tables
from allin_fast.errors import InputError

PAIRS = [(0, 18), (18, 2), (2, 5), (5, 0), (2, 0)]
GRAPH = nx.Graph(
    [(u, v, {"weight": 1.5 + i, "kind": "ab"[i % 2]}) for i, (u, v) in enumerate(PAIRS)]
)


def lines(top, pattern):
    rows = (pattern.format(u, v, data["weight"]) for u, v, data in GRAPH.edges(data=True))
    return lambda path: path.write_text(top + "".join(rows))


WRITERS = {
    "snap.txt": lines("# Nodes: 4, Edges: 5\n# FromNodeId\tToNodeId\n", "{}\t{}\n"),
    "spaces.txt": lines("", " {}  {} \r\n"),
    "old-mac.txt": lines("# Nodes\r", "{} {} {}\r"),
    "named.txt": lines("source target weight\n", "{} {} {}\n"),
    "out.konect": lines("% sym positive\n% 5 4 4\n", "{} {} {} 1289241911\n"),
    "floats.csv": lines("source,target\n", "{},{}.0\n"),
    "bare.csv": lines("", "{},{}.0\n"),
    "default.edgelist": lambda path: nx.write_edgelist(GRAPH, path),
    "empty.edgelist": lambda path: nx.write_edgelist(nx.Graph(PAIRS), path),
    "weighted.edgelist": lambda path: nx.write_weighted_edgelist(GRAPH, path),
    "graph.graphml": lambda path: nx.write_graphml(GRAPH, path),
    "graph.gml": lambda path: nx.write_gml(GRAPH, path),
    "graph.gexf": lambda path: nx.write_gexf(GRAPH, path),
}
UNWEIGHTED = "snap.txt", "spaces.txt", "floats.csv", "bare.csv", "empty.edgelist"


def edges_of(dataset):
    ends = dataset.graph.nodes.ids[dataset.graph.edges.index.T]
    return [frozenset(map(int, pair)) for pair in ends]


@pytest.mark.parametrize("name", WRITERS)
def test_every_form_gives_the_graph(tmp_path, name):
    WRITERS[name](tmp_path / name)
    weight = None if name in UNWEIGHTED else "weight"
    dataset = read_tables(Tables(edges=tmp_path / name, weight=weight), True, "none")
    assert sorted(dataset.graph.nodes.ids) == ["0", "18", "2", "5"]
    assert set(edges_of(dataset)) == set(map(frozenset, PAIRS))
    if weight:
        expected = [GRAPH.edges[tuple(pair)]["weight"] for pair in edges_of(dataset)]
        weights = dataset.graph.edges.weight * dataset.graph.schema.weight_unit
        assert weights.tolist() == pytest.approx(expected)
    if name.startswith(("graph", "default")):
        assert [each.name for each in dataset.graph.schema.edge_columns] == ["kind"]


def test_matrix_market(tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", nx.to_scipy_sparse_array(nx.path_graph(4)))
    dataset = read_tables(Tables(edges=tmp_path / "a.mtx"), True, "none")
    assert set(edges_of(dataset)) == {frozenset((i, i + 1)) for i in range(3)}


@pytest.mark.parametrize("name", ["a.mtx", "a.graphml", "a.gml", "a.gexf", "a.txt"])
def test_damage_is_named(tmp_path, name):
    (tmp_path / name).write_text("0 1 {'a': 1}\n1 2 {'a': print()}\n")
    with pytest.raises(InputError, match=name):
        read_tables(Tables(edges=tmp_path / name), True, "none")


def test_a_graph_file_brings_its_nodes(command, tmp_path):
    nx.write_graphml(nx.karate_club_graph(), tmp_path / "club.graphml")
    table = command("transfer", "--edges @club.graphml --label club --encoder none")[1]
    assert len(table) == 34 and set(table.prediction) == {"Mr. Hi", "Officer"}


def test_ids_that_only_look_alike_stay_apart():
    nodes = pd.DataFrame({"id": ["1", "1.0", "007", "7"]})
    edges = pd.DataFrame({"source": ["1.0", "007"], "target": ["1", "7"]})
    graph = read_tables(Tables(nodes=nodes, edges=edges), True, "none").graph
    assert graph.edges.index.tolist() == [[1, 2], [0, 3]]


@pytest.mark.parametrize("mark", ["\t", ",", " "])
def test_nodes_without_a_header(tmp_path, mark):
    rows = [["31", "0", "1", "0", "A"], ["32", "1", "1", "1", "B"], ["40", "0", "0", "1", "A"]]
    (path := tmp_path / "cora.content").write_text("\n".join(map(mark.join, rows)))
    dataset = read_tables(Tables(nodes=path, id="0", label="-1"), True, None)
    assert dataset.graph.nodes.ids.tolist() == ["31", "32", "40"]
    assert dataset.labels.y.tolist() == [0, 1, 0]
    assert dataset.graph.nodes.x.tolist() == [[0, 1, 0], [1, 1, 1], [0, 0, 1]]
    later = read_tables(Tables(nodes=path), True, "none", dataset.graph.schema)
    assert later.graph.nodes.x.equal(dataset.graph.nodes.x)
    with pytest.raises(InputError, match="no header"):
        read_tables(Tables(nodes=path, label="class"), True, None)


@pytest.mark.parametrize(
    ("title", "end"), [("Papers\t\t\t\n\t\t\t\n", ""), ("All papers\n\n", ""), ("", "\t")]
)
def test_without_a_header_a_title_is_no_node_and_a_last_tab_no_column(tmp_path, title, end):
    rows = "31\t0\t1\tA", "32\t1\t1\tB", "40\t0\t0\tA"
    (path := tmp_path / "nodes.tsv").write_text(title + "".join(f"{r}{end}\n" for r in rows))
    dataset = read_tables(Tables(nodes=path, id="0", label="-1"), True, None)
    assert dataset.graph.nodes.ids.tolist() == ["31", "32", "40"]
    assert dataset.labels.y.tolist() == [0, 1, 0]
    assert dataset.graph.nodes.x.tolist() == [[0, 1], [1, 1], [0, 0]]


def test_parquet_with_lists_durations_and_bytes(tmp_path, caplog):
    caplog.set_level("INFO")
    frame = pd.DataFrame({"id": range(3), "vector": [[1.0, 2.0], None, [5.0, 6.0]]})
    frame["age"], frame["photo"] = pd.to_timedelta([1, 2, 4], "min"), [b"\xff", b"\x00", b"a"]
    frame.to_parquet(tmp_path / "nodes.parquet")
    dataset = read_tables(Tables(nodes=tmp_path / "nodes.parquet"), True, "none")
    np.testing.assert_array_equal(
        dataset.graph.nodes.x, [[60, 1, 2, 0], [120, 0, 0, 1], [240, 5, 6, 0]]
    )
    assert "left out: binary" in caplog.text


def test_cells_of_a_workbook_that_hold_no_value_are_noticed(tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in ["id", "size"], [1, "#DIV/0!"], [2, "#REF!"], [3, 7], [4, 8]:
        book.active.append(row)
    book.save(tmp_path / "nodes.xlsx")
    graph = read_tables(Tables(nodes=tmp_path / "nodes.xlsx"), True, "none").graph
    assert graph.nodes.x[:, 1].sum() == 2
    assert "2 cells, from Sheet!B2" in caplog.text
