"""Edges between two sets of nodes."""

import io

import pytest
import torch
from helpers import assert_close, assert_same_gradients, on, ring
from torch_geometric.data import Batch, HeteroData
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import HeteroConv, to_hetero

from allin_fast import FusedCovarianceConv, Graph, reference

BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought", "user")
KNOWS = ("user", "knows", "user")


def edges_between(sources, targets, count):
    """One source reaches the first and the last target, so that they are one graph."""
    edges = torch.stack([torch.randint(sources, [count]), torch.randint(targets, [count])])
    edges[:, :2] = torch.tensor([[0, 0], [0, targets - 1]])
    return edges


def dense_pair(conv, x, edge_index, weight=None, edge_attr=None):
    a = reference.gathering(edge_index, tuple(map(len, x)), weight, conv.normalize)
    terms = reference.between_sets(*x, a, conv.projection, conv.hops, conv.scale)
    if edge_attr is not None:
        means, identity = reference.edge_means(edge_index, len(a), edge_attr), torch.eye(len(a))
        about = identity.to(a), conv.edge_projection, conv.hops, conv.scale
        terms += [k @ terms[1] for k in reference.covariances(means, *about)]
    weights = conv.mixer.unshared(conv.mixer.gated_weight()).double().tensor_split(len(terms), 1)
    outputs = [term @ w[: term.shape[1]] for term, w in zip(terms, weights, strict=True)]
    return (torch.cat(outputs, 1) if conv.combine == "concat" else sum(outputs)) + conv.bias


@pytest.mark.parametrize("combine", ["shared", "sum", "concat"])
@pytest.mark.parametrize(
    ("widths", "edge_dim", "normalize"),
    [((20, 5), None, True), ((6, 9), 2, True), ((7, 7), 3, False)],
)
def test_matches_the_reference(target, combine, widths, edge_dim, normalize):
    if target == ("triton", "cpu") and combine != "shared":
        pytest.skip("the interpreter is slow, and the other forms bring no other kernel")
    settings = {"combine": combine, "edge_dim": edge_dim, "normalize": normalize, "hops": 1}
    conv = FusedCovarianceConv(widths, 13, projection_dim=8, backend=target.backend, **settings)
    attr, edges = torch.randn(90, edge_dim) if edge_dim else None, edges_between(25, 40, 90)
    *x, edges, weight, attr = on(
        target.device,
        torch.randn(25, widths[0]),
        torch.randn(40, widths[1]),
        edges,
        torch.randn(90),
        attr,
    )
    inputs = [t.requires_grad_() for t in (*x, weight, attr) if t is not None]
    out = conv.to(target.device)(tuple(x), edges, weight, edge_attr=attr)
    expected = dense_pair(conv, x, edges, weight, attr)
    assert_same_gradients(out, expected, [*inputs, *conv.parameters()])


def test_a_matrix_a_trace_and_a_lazy_layers_state():
    conv, x = FusedCovarianceConv((-1, -1), 4), (torch.randn(9, 20), torch.randn(7, 3))
    edges = edges_between(9, 7, 30).unique(dim=1)
    expected = conv(x, edges)
    matrix = torch.zeros(7, 9).index_put((edges[1], edges[0]), torch.tensor(1.0))
    assert_close(conv(x, matrix.to_sparse_csr()), expected)
    (loaded := FusedCovarianceConv(-1, 4)).load_state_dict(conv.state_dict())
    assert loaded.in_channels == (20, 3) and torch.equal(loaded(x, edges), expected)
    torch.jit.save(torch.jit.trace(conv, (x, edges[:, :5])), file := io.BytesIO())
    assert_close(torch.jit.load(io.BytesIO(file.getvalue()))(x, edges), expected)


@pytest.mark.parametrize("sizes", [(0, 0), (0, 3), (3, 0), (2, 2)])
def test_no_edges_or_no_nodes(sizes):
    conv, x = FusedCovarianceConv((20, 3), 4), (torch.randn(sizes[0], 20), torch.randn(sizes[1], 3))
    out = conv(x, torch.empty(2, 0, dtype=torch.int64))
    out.sum().backward()
    assert_close(out, conv.mixer.gates[0] * x[1] @ conv.mixer.weight[:3, :4])


def shop(users, items):
    data, buys = HeteroData(), edges_between(users, items, 2 * users)
    data["user"].x, data["item"].x = torch.randn(users, 20), torch.randn(items, 6)
    data[BUYS].edge_index, data[BOUGHT].edge_index = buys, buys.flip(0)
    data[KNOWS].edge_index = ring(users)
    return data


class TwoLayers(torch.nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.first, self.second = FusedCovarianceConv(in_channels, 8), FusedCovarianceConv(8, 3)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


@pytest.mark.parametrize("how", ["to_hetero", "to_hetero with a pair", "HeteroConv"])
def test_pygs_containers_keep_the_graphs_of_a_batch_apart(how):
    shops = [shop(30, 12), shop(9, 25), shop(14, 3)]
    if how == "HeteroConv":
        model = HeteroConv({kind: FusedCovarianceConv(-1, 3) for kind in (BUYS, BOUGHT, KNOWS)})
    else:
        model = to_hetero(TwoLayers((-1, -1) if "pair" in how else -1), shops[0].metadata())
    outputs = [model(d.x_dict, d.edge_index_dict) for d in (Batch.from_data_list(shops), *shops)]
    for kind in "user", "item":
        assert_close(outputs[0][kind], torch.cat([each[kind] for each in outputs[1:]]))
    sum(each.sum() for each in outputs[0].values()).backward()
    assert all(each.grad.any() for each in model.parameters())


def test_the_targets_batch_overrides_the_rule():
    shops, conv = [shop(30, 12), shop(9, 25)], FusedCovarianceConv(-1, 3)
    both = Batch.from_data_list(shops)
    out = HeteroConv({BUYS: conv})(both.x_dict, both.edge_index_dict, batch_dict=both.batch_dict)
    alone = [dense_pair(conv, (d["user"].x, d["item"].x), d[BUYS].edge_index) for d in shops]
    assert_close(out["item"], torch.cat(alone))
    x, edges = (both["user"].x, both["item"].x), both[BUYS].edge_index
    assert_close(conv(x, edges, batch=torch.zeros(37).long()), dense_pair(conv, x, edges))


def test_an_explainers_mask_reaches_the_edges():
    class Items(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = HeteroConv({BUYS: FusedCovarianceConv((20, 6), 3)})

        def forward(self, x, edges):
            return self.layers(x, edges)["item"]

    data = shop(30, 12)
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(Items(), GNNExplainer(epochs=2), "model", config, None, "object")
    found = explainer(data.x_dict, {BUYS: data[BUYS].edge_index}, index=0)
    assert found[BUYS].edge_mask.count_nonzero() > 4


@pytest.mark.parametrize(
    ("settings", "changes", "message"),
    [
        ({}, {"x": (torch.ones(5, 3), None)}, r"x\[1\] must be a tensor"),
        ({}, {"x": (torch.ones(5, 3), torch.ones(5, 3))}, r"in_channels=\(3, 2\)"),
        ({}, {"x": torch.ones(5, 3)}, r"in_channels=\(3, 2\)"),
        ({}, {"x": (torch.ones(4, 3), torch.ones(5, 2))}, "the source 4"),
        ({}, {"x": (torch.ones(5, 3), torch.ones(5, 2) / 0)}, r"x\[1\] has NaN"),
        ({}, {"edge_index": torch.eye(4, 5).to_sparse()}, "5 targets"),
        ({}, {"edge_index": Graph(ring(5), 5)}, "pass the edges"),
        ({"edge_dim": 2}, {"edge_attr": torch.ones(3, 2)}, "edge_attr must have shape"),
        ({"flow": "target_to_source"}, {}, "flip the edges"),
    ],
)
def test_bad_input_is_named(settings, changes, message):
    arguments = {"x": (torch.ones(5, 3), torch.ones(5, 2)), "edge_index": ring(5)} | changes
    with pytest.raises((TypeError, ValueError), match=message):
        FusedCovarianceConv((3, 2), 4, **settings)(**arguments)
