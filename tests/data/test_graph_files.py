"""Graph files mean what their formats say, compressed or not."""

import bz2
import gzip

import networkx as nx
import pandas as pd
import pytest
import scipy.io

from allin_fast.data.tables.graph_files import is_graph_file, networkx_frames, read_graph_file
from allin_fast.errors import InputError

GRAPH = nx.Graph([(0, 1, {"weight": 2.0}), (1, 2, {"weight": 3.0}), (2, 2, {"weight": 4.0})])
WRITERS = {
    "a.mtx": lambda graph, path: scipy.io.mmwrite(path, nx.to_scipy_sparse_array(graph)),
    "a.graphml": nx.write_graphml,
    "a.gml": nx.write_gml,
    "a.gexf": nx.write_gexf,
}


def cells(table):
    return {name: table.text(name).tolist() for name in table.columns}


@pytest.fixture
def read(tmp_path):
    def run(name, text):
        (tmp_path / name).write_text(text, "utf-8")
        return [cells(table) for table in read_graph_file(tmp_path / name, both_ways=False)]

    return run


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".GZ", gzip), (".bz2", bz2)])
def test_a_compressed_file_is_the_same_graph(tmp_path, name, suffix, codec):
    WRITERS[name](GRAPH, plain := tmp_path / name)
    (packed := tmp_path / f"{name}{suffix}").write_bytes(codec.compress(plain.read_bytes()))
    assert is_graph_file(plain) and is_graph_file(packed) and is_graph_file(str(packed))
    assert list(map(cells, read_graph_file(packed))) == list(map(cells, read_graph_file(plain)))
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(InputError, match="cannot be read"):
        read_graph_file(packed)


def test_other_sources_are_no_graph_files():
    assert not any(map(is_graph_file, ["a.csv.gz", "a.gz", "mtx", None, pd.DataFrame(), GRAPH]))


@pytest.mark.parametrize("name", WRITERS)
def test_undirected_edges_come_both_ways_or_once(tmp_path, name):
    WRITERS[name](GRAPH, tmp_path / name)
    for both_ways, weights in (True, "22334"), (False, "234"):
        assert sorted(cells(read_graph_file(tmp_path / name, both_ways)[1])["weight"]) == [*weights]


def test_directed_edges_come_as_they_are():
    for both_ways in True, False:
        assert len(networkx_frames(nx.DiGraph([(0, 1), (1, 0), (1, 2)]), both_ways)[1]) == 3


def test_graphml_defaults(read):
    nodes, edges = read(
        "a.graphml",
        """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
        <key id="f" for="node" attr.name="fraud" attr.type="boolean"><default>false</default></key>
        <key id="n" for="node" attr.name="note" attr.type="string"><default/></key>
        <key id="w" for="edge" attr.name="weight" attr.type="double"><default>1.5</default></key>
        <key id="a" for="all" attr.name="age" attr.type="int"><default>7</default></key>
        <key id="b" attr.name="rank" attr.type="int"><default>0</default></key>
        <graph edgedefault="directed">
        <node id="x"><data key="f">true</data><data key="a">8</data></node><node id="y"/>
        <edge source="x" target="y"/><edge source="y" target="x"><data key="w">2</data></edge>
        </graph></graphml>""",
    )
    assert nodes["fraud"] == ["True", "False"] and nodes["note"] == ["", ""]
    assert nodes["age"] == ["8", "7"] and nodes["rank"] == edges["rank"] == ["0", "0"]
    assert edges["weight"] == ["1.5", "2"] and edges["age"] == ["7", "7"] and "fraud" not in edges


@pytest.mark.parametrize(("stated", "weights"), [('weight="2.5"', ["2.5", "1"]), ("", ["1", "1"])])
def test_gexf_defaults_and_weights(read, stated, weights):
    nodes, edges = read(
        "a.gexf",
        f"""<gexf xmlns="http://www.gexf.net/1.2draft"><graph defaultedgetype="directed">
        <attributes class="node">
        <attribute id="0" title="frog" type="boolean"><default>true</default></attribute>
        </attributes><attributes class="edge">
        <attribute id="0" title="kind" type="string"><default>road</default></attribute>
        </attributes><nodes><node id="x" label="x"/><node id="y" label="y">
        <attvalues><attvalue for="0" value="false"/></attvalues></node></nodes><edges>
        <edge id="0" source="x" target="y" {stated}/><edge id="1" source="y" target="x"/>
        </edges></graph></gexf>""",
    )
    assert nodes["frog"] == ["True", "False"]
    assert edges["weight"] == weights and edges["kind"] == ["road", "road"]


def test_gml_with_parallel_edges(read):
    nodes, edges = read(
        "a.gml",
        """Creator "graph [" # graph [
        graph
        [ node [ id 1 label "Zoë" ] node [ id 2 label "b" ]
        edge [ source 1 target 2 value 5 ] edge [ source 2 target 1 value 6 ] ]""",
    )
    assert nodes == {"id": ["Zoë", "b"]} and edges["value"] == ["5", "6"]


@pytest.mark.parametrize("big", [2**53 + 1, -(2**62) - 1, 2**63 + 1, 2**70 + 1])
def test_big_integers_with_gaps_stay_exact(big):
    graph = nx.DiGraph([(0, 1, {"n": big, "x": 0.5}), (1, 0, {"x": None})])
    graph.nodes[0].update(n=big, x=0.5)
    for frame in networkx_frames(graph):
        assert int(frame["n"][0]) == big and pd.isna(frame["n"][1]) and frame["x"].dtype == float


def test_the_defaults_of_a_graph_leave_it_unchanged():
    graph = nx.Graph([(0, 1)], node_default={"a": 1}, edge_default={"b": 2})
    nodes, edges = networkx_frames(graph)
    assert nodes["a"].tolist() == [1, 1] and edges["b"].tolist() == [2, 2]
    assert not graph.nodes[0] and not graph.edges[0, 1]
