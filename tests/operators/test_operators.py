"""Operators against the dense reference, on every backend."""

import copy
import pickle

import pytest
import torch
from helpers import assert_close, assert_same_gradients, awkward_graph, on, ring

from allin_fast import Graph, Operators, reference


def compare(target, x, edge_index, edge_weight=None, width=5, **settings):
    x, edge_index, edge_weight = on(target.device, x, edge_index, edge_weight)
    x, h = x.requires_grad_(), torch.randn(len(x), width, device=target.device, requires_grad=True)
    graph = Graph(edge_index, len(x), edge_weight=edge_weight)
    operators = Operators(x, graph, backend=target.backend, **settings)
    a = reference.adjacency(edge_index, len(x), edge_weight)
    assert_same_gradients(operators.adjacency(h), a @ h.double(), [h])
    dense = reference.covariances(x, a, operators.projection, operators.hops, operators.scale)
    for hop, k in enumerate(dense):
        assert_same_gradients(operators.covariance(h, hop), k @ h.double(), [h, x])


@pytest.mark.parametrize("scale", ["frobenius", "none"])
@pytest.mark.parametrize(("features", "width"), [(7, 33), (40, 17), (20, 20), (11, None)])
def test_matches_the_reference(target, features, width, scale):
    compare(
        target, torch.randn(67, features) + 1, *awkward_graph(), projection_dim=width, scale=scale
    )


def test_hubs_and_sizes_that_fit_no_tile(target):
    graph = awkward_graph(531, 900, hub=400)
    compare(target, torch.randn(531, 67), *graph, width=70, projection_dim=80, hops=1)


def test_strided_features(target):
    for x in torch.randn(9, 67).T, torch.randn(134, 18)[::2, ::2]:
        compare(target, x, *awkward_graph(), hops=1)


def test_a_column_of_years(target):
    x = torch.cat([torch.randn(67, 3), torch.randint(1995, 2025, (67, 1))], 1)
    compare(target, x, ring(67))


@pytest.mark.parametrize("size", [1e-25, 1e-12, 1e9, 1e25])
def test_the_scale_of_the_features_does_not_matter(target, size):
    compare(target, torch.randn(67, 6) * size, *awkward_graph(), hops=1)


@pytest.mark.parametrize("value", [0.0, 1.0, 0.1, 2015.3])
@pytest.mark.parametrize("graphs", [1, 2])
def test_constant_features_on_a_regular_graph_give_zero(target, value, graphs):
    x = torch.full((200 * graphs, 3), value, device=target.device, requires_grad=True)
    edge_index = torch.cat([ring(200) + 200 * i for i in range(graphs)], 1)
    edge_index, ptr = on(target.device, edge_index, torch.arange(graphs + 1) * 200)
    operators = Operators(x, Graph(edge_index, len(x), ptr=ptr), backend=target.backend)
    h = torch.randn(len(x), 2, device=target.device)
    out = torch.cat([operators.covariance(h, hop) for hop in range(3)])
    assert not out.any()
    assert not torch.autograd.grad(out.sum(), x)[0].any()


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("width", [8, 64, None])
def test_sparse_features(target, layout, width):
    x, edge_index = on(target.device, (torch.rand(67, 30) < 0.1).float(), awkward_graph()[0])
    graph, h = Graph(edge_index, 67), torch.randn(67, 3, device=target.device)
    dense, sparse = (
        Operators(features, graph, projection_dim=width, backend=target.backend).covariance(h)
        for features in (x, x.to_sparse(layout=layout))
    )
    assert_close(sparse, dense)


def test_edge_covariance(target):
    edge_index, edge_attr, h = on(
        target.device, awkward_graph()[0], torch.randn(400, 3), torch.randn(67, 4)
    )
    edge_attr.requires_grad_()
    operators = Operators(h, Graph(edge_index, 67), edge_attr=edge_attr, backend=target.backend)
    means = reference.edge_means(edge_index, 67, edge_attr)
    dense = reference.covariances(
        means, reference.adjacency(edge_index, 67), operators.edge_projection
    )
    assert_same_gradients(operators.edge_covariance(h, 2), dense[2] @ h.double(), [edge_attr])
    assert not torch.equal(operators.edge_projection, operators.projection[:3])


def test_own_projection_may_have_low_rank(target):
    projection = torch.randn(6, 2) @ torch.randn(2, 10)
    projection[4] = 0
    compare(target, torch.randn(67, 6), *awkward_graph(), projection=projection, hops=0)


def test_own_projection_sets_the_width_and_any_other_is_refused():
    x, graph, c = torch.randn(9, 6), Graph(ring(9), 9), torch.randn(6, 10)
    assert Operators(x, graph).projection.shape == (6, 512)
    for given in {}, {"projection_dim": "auto"}, {"projection_dim": 10}:
        assert torch.equal(Operators(x, graph, projection=c, **given).projection, c)
    for width in 512, 11, None:
        with pytest.raises(ValueError, match=f"10 columns, but projection_dim={width}"):
            Operators(x, graph, projection=c, projection_dim=width)


def test_float64_is_exact():
    x, (edge_index, weight) = torch.randn(67, 5).double(), awkward_graph()
    operators = Operators(x, Graph(edge_index, 67, edge_weight=weight))
    dense = reference.covariances(
        x, reference.adjacency(edge_index, 67, weight), operators.projection
    )
    assert_close(operators.covariance(x, 2), dense[2] @ x, 1e-12)
    assert operators.backend == "torch" and "float64" in operators.backend_reason


def test_a_seed_gives_one_projection_for_ever():
    projection = Operators(torch.ones(3, 2), Graph(ring(3), 3), projection_dim=2, seed=0).projection
    expected = [[1.7640524, 0.40015721], [0.978738, 2.2408931]]
    assert torch.equal(projection, torch.tensor(expected))


def test_redraw_equals_a_fresh_draw_and_leaves_the_original():
    x, graph = torch.randn(20, 9), Graph(ring(20), 20)
    operators = Operators(x, graph, projection_dim=4, seed=1)
    before, redrawn = operators.covariance(x), operators.redraw(2).covariance(x)
    assert torch.equal(redrawn, Operators(x, graph, projection_dim=4, seed=2).covariance(x))
    assert torch.equal(operators.covariance(x), before) and not torch.allclose(redrawn, before)


def test_operators_are_a_snapshot():
    x, edge_index, h = torch.randn(20, 3), ring(20), torch.randn(20, 2)
    operators = Operators(x, Graph(edge_index, 20), projection_dim=None, scale="none")
    before = operators.covariance(h, 0), operators.adjacency(h)
    x.zero_(), edge_index.zero_()
    assert torch.equal(operators.covariance(h, 0), before[0])
    assert torch.equal(operators.adjacency(h), before[1])
    with pytest.raises(ValueError, match="modified"):
        operators.redraw(1)


def test_moving_and_copying(target):
    x, (edge_index, _) = torch.randn(67, 3).mul_(2), awkward_graph(hub=200)
    operators = Operators(x, Graph(edge_index, 67, batch=(torch.arange(67) == 65).long()))
    for other in operators, copy.deepcopy(operators), pickle.loads(pickle.dumps(operators)):
        moved = other.to(target.device)
        assert_close(moved.covariance(moved.x), operators.covariance(x))
        assert_close(moved.redraw(0).adjacency(moved.x), operators.adjacency(x))


def test_prepared_in_inference_mode_then_trained_on():
    with torch.inference_mode():
        operators = Operators(torch.randn(9, 3), Graph(ring(9), 9))
    h = torch.randn(9, 2, requires_grad=True)
    (operators.covariance(h) + operators.adjacency(h)).sum().backward()
    assert h.grad.any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": torch.ones(4, 2)}, r"shape \[5, columns\]"),
        ({"x": torch.ones(5)}, "shape"),
        ({"x": torch.ones(5, 0)}, "no columns"),
        ({"x": torch.ones(5, 2, dtype=torch.long)}, "floating point"),
        ({"x": torch.tensor([[1.0], [2], [torch.nan], [4], [5]])}, "NaN or infinite"),
        ({"x": torch.tensor([[1.0], [2], [-torch.inf], [4], [5]]).to_sparse()}, "NaN or infinite"),
        ({"x": torch.ones(5, 2).double(), "backend": "cpu"}, "float64"),
        ({"graph": ring(5)}, "must be a Graph"),
        ({"edge_attr": torch.ones(3, 2)}, r"shape \[10, columns\]"),
        ({"projection": torch.ones(3, 4)}, r"shape \[2, columns\]"),
        ({"projection": torch.ones(2, 4), "projection_dim": 8}, "projection_dim=8"),
        ({"hops": -1}, "hops"),
        ({"projection_dim": 0}, "projection_dim"),
        ({"scale": "trace"}, "frobenius"),
        ({"seed": -1}, "seed"),
        ({"backend": "cuda"}, "backend"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Operators(**{"x": torch.ones(5, 2), "graph": Graph(ring(5), 5), **arguments})


def test_bad_calls_are_named():
    operators, h = Operators(torch.ones(5, 2), Graph(ring(5), 5)), torch.ones(5, 1)
    with pytest.raises(ValueError, match="hop must"):
        operators.covariance(h, hop=3)
    with pytest.raises(ValueError, match="without edge_attr"):
        operators.edge_covariance(h)
    with pytest.raises(ValueError, match="shape"):
        operators.adjacency(h[:4])
    with pytest.raises(TypeError, match="float64"):
        operators.adjacency(h.double())
