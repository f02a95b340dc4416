"""Edges in every form become the adjacency that GCNConv would build."""

import pytest
import torch
from helpers import assert_close, awkward_graph, batch_of, ring
from torch.utils._pytree import tree_leaves
from torch_geometric import EdgeIndex
from torch_geometric.nn import GCNConv

from allin_fast import FusedCovarianceConv, Graph, Operators, reference
from allin_fast.graph.edges import undirected


def dense(graph):
    identity = torch.eye(graph.num_nodes)
    return Operators(identity, graph, hops=0, projection_dim=1).adjacency(identity)


@pytest.mark.parametrize(
    "settings", [{}, {"improved": True}, {"flow": "target_to_source"}, {"add_self_loops": False}]
)
def test_matches_gcnconv(settings):
    edge_index = awkward_graph()[0].unique(dim=1)  # of parallel loops, PyG keeps only the last
    weight, gcn = torch.rand(edge_index.shape[1]), GCNConv(67, 67, bias=False, **settings)
    gcn.lin.weight.data = torch.eye(67)
    graph = Graph(edge_index, 67, edge_weight=weight, **settings)
    assert_close(dense(graph), gcn(torch.eye(67), edge_index, weight), 1e-6)


@pytest.mark.parametrize("form", ["list", "matrix", "Graph"])
def test_improved_without_weights_is_as_in_gcnconv(form):
    """Loops weigh 2 only where there are weights, and a matrix always has them."""
    edges, x = ring(9)[:, :14], torch.randn(9, 3)
    if form == "matrix":
        edges = reference.weights(edges, 9, torch.ones(14)).float().to_sparse_csr()
    gcn, graph = GCNConv(3, 4, improved=True), Graph(edges, 9, improved=True)
    expected = gcn(x, edges)
    assert_close(dense(graph) @ gcn.lin(x), expected, 1e-6)
    assert torch.allclose(dense(graph), dense(Graph(edges, 9))) == (form != "matrix")

    conv = FusedCovarianceConv(3, 4, combine="shared", improved=True)
    conv.load_state_dict(FusedCovarianceConv.from_gcn(gcn).state_dict())
    assert_close(conv(x, graph if form == "Graph" else edges), expected, 1e-6)


def test_without_normalising_it_is_w_plus_i():
    edge_index, weight = torch.tensor([[0, 0, 1, 1], [1, 1, 1, 1]]), torch.tensor([1.0, -3, 4, 5])
    graph = Graph(edge_index, 2, edge_weight=weight, normalize=False)
    assert dense(graph).tolist() == [[1, 0], [-2, 9]]


def test_every_form_of_edges_agrees():
    edge_index, weight = awkward_graph()
    matrix = reference.weights(edge_index, 67, weight).float()
    graphs = [
        Graph(edge_index.int(), 67, edge_weight=weight[:, None]),
        Graph(edge_index.T.contiguous().T, 67, edge_weight=weight.double()),
        Graph(EdgeIndex(edge_index), 67, edge_weight=weight),
        Graph(edge_index.flip(0), 67, edge_weight=weight, flow="target_to_source"),
        Graph(torch.sparse_coo_tensor(edge_index.flip(0), weight, (67, 67)), 67),
        Graph(matrix.to_sparse_csr(), 67),
        Graph(matrix.to_sparse_csc(), 67),
    ]
    for graph in graphs:
        assert_close(dense(graph), reference.adjacency(edge_index, 67, weight), 1e-6)


def test_sparse_tensor_of_torch_sparse():
    torch_sparse = pytest.importorskip("torch_sparse", reason="needs the extra `sparse`")
    edge_index, weights = awkward_graph()
    for weight in weights, None:
        matrix = torch_sparse.SparseTensor.from_edge_index(edge_index, weight, (67, 67)).t()
        assert_close(dense(Graph(matrix, 67)), reference.adjacency(edge_index, 67, weight), 1e-6)


def test_a_symmetric_graph_is_stored_once():
    adjacency = Graph(ring(9), 9).to("cpu")._adjacency
    assert adjacency.rows is adjacency.columns


def test_undirected():
    edges = torch.tensor([[0, 0, 1, 2, 2], [1, 1, 0, 2, 1]])
    weights, features = (
        torch.tensor([1.0, 2, 2.5, 9, -1]),
        torch.tensor([[1.0], [2], [6], [9], [4]]),
    )
    edges, weights, features = undirected(edges, 3, weights, features)
    assert edges.tolist() == [[0, 1, 1, 2], [1, 2, 0, 1]]
    assert weights.tolist() == [3, -1, 3, -1] and features[:, 0].tolist() == [3, 4, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"edge_index": ring(6)}, "id 5, which is out of range for 5"),
        ({"edge_index": ring(5) - 1}, "id -1"),
        ({"edge_index": ring(5).T}, "transpose"),
        ({"edge_index": ring(5).float()}, "integers"),
        ({"edge_index": ring(5).numpy()}, "must be a tensor"),
        ({"edge_index": torch.eye(4).to_sparse()}, r"\[4, 4\], but there are 5"),
        ({"edge_index": torch.eye(5).to_sparse(), "edge_weight": torch.ones(5)}, "own weights"),
        ({"edge_weight": torch.ones(9)}, r"shape \[10\]"),
        ({"edge_weight": torch.ones(10, 3)}, "edge_attr="),
        ({"edge_weight": torch.zeros(5).long()}, "batch="),
        ({"edge_weight": -torch.ones(10)}, "negative degree"),
        ({"edge_weight": torch.ones(10) / 0}, "NaN or infinite"),
        ({"batch": torch.zeros(4).long()}, "each of 5 nodes"),
        ({"batch": torch.zeros(5)}, "integers"),
        ({"batch": torch.tensor([0, 0, 0, 1, 1])}, "joins two different graphs"),
        ({"ptr": torch.tensor([0, 4])}, "must rise from 0"),
        ({"ptr": torch.tensor([0, 5]), "batch": torch.tensor([0, 0, 0, 1, 1])}, "disagree"),
        ({"num_nodes": 10**12}, "num_nodes"),
        ({"flow": "up"}, "flow"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Graph(**{"edge_index": ring(5), "num_nodes": 5, **arguments})


@pytest.mark.parametrize("as_matrix", [False, True])
def test_a_held_graph_follows_learnable_weights(as_matrix):
    edge_index, weight = awkward_graph()
    x, conv = torch.randn(67, 4), FusedCovarianceConv(4, 3)
    if as_matrix:
        weight = torch.sparse_coo_tensor(edge_index.flip(0), weight, (67, 67)).coalesce()
    weight.requires_grad_()
    edges, options = (weight, {}) if as_matrix else (edge_index, {"edge_weight": weight})
    held = Graph(edges, 67, **options).to("cpu")
    for _ in range(3):
        outputs = conv(x, held), conv(x, edges, **options)
        ours, fresh = (torch.autograd.grad(out.square().sum(), weight)[0] for out in outputs)
        assert torch.equal(*outputs) and torch.equal(ours.to_dense(), fresh.to_dense())
        values = weight.detach().values() if as_matrix else weight.detach()
        values.mul_(torch.rand(len(values)) + 0.5)


@pytest.mark.parametrize("seed", range(40))
def test_int64_ids_are_read_as_int32_ones_are(seed):
    """Only the former are read in one pass."""
    torch.manual_seed(seed)
    edge_index, batch, _ = batch_of(torch.randint(5, [4]).tolist())
    batch, nodes = 3 * batch, len(batch)
    if seed % 2 and nodes:  # one id goes astray
        ids = (edge_index, batch)[seed % 4 // 2].view(-1)
        ids[torch.randint(len(ids), [])] = torch.randint(-1, nodes + 1, [])

    def read(dtype):
        try:
            graph = Graph(edge_index.to(dtype), nodes, batch=batch.to(dtype))
        except ValueError as error:
            return str(error)
        leaves = tree_leaves((graph.adjacency(), graph.batching))
        return [(each.dtype, each.tolist()) for each in leaves if each is not None]

    assert read(torch.int64) == read(torch.int32)
