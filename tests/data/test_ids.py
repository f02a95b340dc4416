"""An id is the same node wherever it comes from, and only where it is the same node."""

from decimal import Decimal

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from frames import random_edges, read
from scipy.sparse import csr_array

from allin_fast import Tables, Transfer
from allin_fast.data.dataset import Dataset
from allin_fast.data.known import KnownNodes
from allin_fast.data.labels import Labels

RANDOM = np.random.default_rng(0)
USERS, ITEMS = RANDOM.integers(60, size=600) + 1, RANDOM.integers(40, size=600) + 1
SOCIAL = np.array(nx.powerlaw_cluster_graph(300, 4, 0.8, 0).edges).T


def links(ends, headers, **options):
    edges = pd.DataFrame(dict(zip(headers.split(), ends, strict=True)))
    return read(Tables(edges=edges, **options), task="link").graph


@pytest.mark.parametrize("headers", ["user_id item_id", "userId movieId", "customer products"])
def test_users_and_items_that_share_ids_are_two_sets(headers):
    assert links((USERS, ITEMS), headers).num_nodes == 100
    assert links((USERS, ITEMS), headers, bipartite=False).num_nodes == 60
    assert links((USERS, ITEMS), headers, no_bipartite=True).num_nodes == 60


@pytest.mark.parametrize("headers", ["sender receiver", "from_page to_page", "user_a user_b"])
def test_two_roles_of_one_set_are_one_set(headers):
    assert links(random_edges(60, 300).to_numpy().T, headers).num_nodes == 60


def test_the_edges_tell_where_the_headers_do_not():
    returned = np.concatenate([(USERS, ITEMS), (ITEMS, USERS)], 1)
    assert links(SOCIAL, "mentor pupil").num_nodes == 300
    assert links(returned, "mentor pupil").num_nodes == 60


@pytest.mark.parametrize("headers", ["patient drug", "source target"])
def test_two_counters_of_unknown_things_are_refused(headers):
    with pytest.raises(ValueError, match=r"--bipartite if .* --no-bipartite"):
        links((USERS, ITEMS), headers)
    assert links((USERS, ITEMS), headers, bipartite=True).num_nodes == 100


def test_a_table_of_users_does_not_stand_for_the_items_too():
    nodes, edges = pd.DataFrame({"id": range(1, 61)}), pd.DataFrame({"user": USERS, "item": ITEMS})
    with pytest.raises(ValueError, match="two sets of nodes"):
        read((nodes, edges), task="link")


@pytest.mark.slow
def test_a_matrix_of_users_by_items_gives_each_user_new_items():
    matrix = csr_array((RANDOM.random((60, 40)) < 0.15).astype(float))
    found = Transfer(task="link").fit(matrix).recommend(matrix, 3)
    assert set(found.source) == set(matrix.nonzero()[0]) and found.target.max() < 40
    assert not matrix[found.source.to_numpy(), found.target.to_numpy()].any()


def test_big_ids_keep_their_digits_whatever_their_types():
    edges = 1_400_000_000_000_000_001 + 7 * random_edges(50, 100)
    ids = read(Tables(edges=edges.astype({"source": "uint64"})), task="link").graph.nodes.ids
    assert set(ids.tolist()) == set(edges.to_numpy().ravel().tolist())


def test_decimals_are_whole_numbers(tmp_path):
    ids = [Decimal(each).quantize(Decimal("1e-10")) for each in range(3)]
    pd.DataFrame({"id": ids}).to_parquet(path := tmp_path / "nodes.parquet")
    dataset = read((path, pd.DataFrame({"source": [0, 1], "target": [1, 2]})), {0: "a", 2: "b"})
    assert dataset.graph.edges.index.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("u7,u8\nu1,u2\nu2,u3\n", 3),
        ("Ann,Bo\nCy,Di\nEd,Flo\nGus,Hal\n", 4),
        ("mentor,pupil\nCy,Di\nDi,Ed\n", 2),
        ("sender,receiver\ncy,di\ndi,ed\n", 2),
        ("ann,bo\ncy,di\ndi,ed\n", None),
    ],
)
def test_a_first_row_is_a_header_or_an_edge_or_is_refused(tmp_path, text, edges):
    (path := tmp_path / "edges.csv").write_text(text)
    if edges is None:
        with pytest.raises(ValueError, match="may be its header or an edge"):
            read(path, task="link")
    else:
        assert read(path, task="link").graph.num_edges == edges


def test_an_undirected_edge_of_networkx_is_one_row():
    graph = nx.from_pandas_edgelist(random_edges(30, 60).assign(l=["a", "b"] * 30), edge_attr="l")
    assert read(Tables(edges=graph, edge_label="l")).rows == graph.number_of_edges()


def graph_of(features=0, edges=0, ids=range(200)):
    ids = np.array(ids)
    x = np.random.default_rng(features).normal(size=(200, 3))
    ends = pd.DataFrame(ids[random_edges(200, 500, edges)], columns=["source", "target"])
    nodes = pd.DataFrame(x).add_prefix("f").assign(id=ids).sample(frac=1, random_state=edges)
    return read((nodes, ends), task="link").graph


@pytest.mark.parametrize(
    ("later", "is_same"),
    [
        ({"features": 1}, True),
        ({"edges": 1}, True),
        ({"ids": [f"{i}.0" for i in range(200)]}, True),
        ({"features": 1, "edges": 1}, False),
    ],
)
def test_stored_labels_go_only_to_the_same_nodes(later, is_same):
    first, second = graph_of(), graph_of(**later)
    rows = np.arange(50)
    known = KnownNodes.of(
        Dataset(first, Labels(torch.arange(len(first.nodes.names)))), torch.arange(50)
    )
    found = second.nodes.ids[known.labels_in(second, True)[0]].astype(float)
    assert found.tolist() == first.nodes.ids[rows].tolist() * is_same
    if not is_same:
        with pytest.raises(ValueError, match="neither their edges nor their features"):
            known.labels_in(second, False)


def test_ids_that_are_no_counters_need_no_other_evidence():
    ids = [f"{i * 7919}@example.org" for i in range(200)]
    known = KnownNodes.of(
        Dataset(graph_of(ids=ids), Labels(torch.arange(len(graph_of(ids=ids).nodes.names)))),
        torch.arange(50),
    )
    assert len(known.labels_in(graph_of(1, 1, ids), False)[0]) == 50
