"""track_running_stats=True."""

import copy
import io

import pytest
import torch
from helpers import assert_close, assert_same_gradients, awkward_graph, batch_of, on, planted, ring
from torch_geometric.loader import ClusterData, ClusterLoader, NeighborLoader
from torch_geometric.utils import k_hop_subgraph, to_undirected

from allin_fast import FusedCovarianceConv, Graph, Operators

forms = pytest.mark.parametrize("combine", ["shared", "sum", "concat"])


def tracking(*channels, **settings):
    return FusedCovarianceConv(*channels, track_running_stats=True, **settings)


@forms
@pytest.mark.parametrize(("rank", "edge_dim"), [(8, None), (None, 2), (32, 9)])
def test_on_one_graph_both_modes_give_the_plain_layer(target, combine, rank, edge_dim):
    if target == ("triton", "cpu") and (combine, rank) not in (("shared", 8), ("concat", None)):
        pytest.skip("the interpreter is slow, and two cases reach all the kernels")
    settings = {"combine": combine, "projection_dim": rank, "edge_dim": edge_dim, "hops": 2}
    conv = tracking(20, 17, backend=target.backend, **settings).to(target.device)
    plain = FusedCovarianceConv(20, 17, backend="torch", **settings).to(target.device)
    assert not plain.load_state_dict(conv.state_dict(), strict=False).missing_keys
    attr = torch.randn(400, edge_dim) if edge_dim else None
    x, *edges, attr = on(target.device, torch.randn(67, 20) + 1, *awkward_graph(), attr)
    expected = plain(x, *edges, edge_attr=attr)
    for is_training in True, True, False:
        assert_close(out := conv.train(is_training)(x, *edges, edge_attr=attr), expected)
    grads = torch.autograd.grad(
        [out.sum(), expected.sum()], [conv.mixer.weight, plain.mixer.weight]
    )
    assert_close(*grads)


@forms
def test_in_eval_a_node_depends_only_on_its_neighbourhood(combine):
    conv, x, edge_index = tracking(20, 10, combine=combine), torch.randn(200, 20), ring(200)
    conv(x, edge_index)
    before = copy.deepcopy(conv.eval().state_dict())
    # One hop more gives the degrees by which the last hop is normalised.
    nodes, edges, place, _ = k_hop_subgraph(50, conv.hops + 1, edge_index, relabel_nodes=True)
    assert_close(conv(x[nodes], edges)[place], conv(x, edge_index)[50:51])
    torch.testing.assert_close(conv.state_dict(), before, rtol=0, atol=0)


def test_parts_of_a_graph_estimate_the_whole_and_a_tiny_one_does_no_harm():
    x = torch.randn(4000, 4) @ torch.randn(4, 30) + 0.1 * torch.randn(4000, 30)
    conv, part = tracking(30, 10), ring(500)
    whole = torch.cat([part + 500 * i for i in range(8)], 1)
    with torch.no_grad():
        conv.mixer.gates[:2] = 0  # so that the output is that of K alone
    expected = copy.deepcopy(conv)(x, whole)
    for rows in x.split(500) * 3:
        conv(rows, part)
    conv(x[:1], part[:, :0])
    conv(x[:0], part[:, :0])
    assert (conv.eval()(x, whole) - expected).norm() < 0.1 * expected.norm()


def test_the_summary_is_stored_reset_and_traced():
    conv, x, edge_index = tracking(-1, 4), torch.randn(30, 20), ring(30)
    conv(x, edge_index)
    with pytest.raises(ValueError, match="eval"):
        torch.jit.trace(conv, (x, edge_index))
    expected, loaded = conv.eval()(x[:9], ring(9)), tracking(-1, 4).eval()
    loaded.load_state_dict(conv.state_dict())
    assert torch.equal(loaded(x[:9], ring(9)), expected)
    torch.jit.save(torch.jit.trace(conv, (x, edge_index)), file := io.BytesIO())
    assert_close(torch.jit.load(io.BytesIO(file.getvalue()))(x[:9], ring(9)), expected)
    conv.reset_parameters()
    assert not conv.summaries[0].sums.any() and conv(x, edge_index).isfinite().all()


def test_two_passes_before_one_backward_and_gradients_in_eval():
    conv, x = tracking(20, 4, combine="sum").double(), torch.randn(12, 20).double()
    (conv(x, ring(12)) + conv(-x, ring(12))).sum().backward()
    assert torch.autograd.gradcheck(lambda x: conv.eval()(x, ring(12)), x.requires_grad_())


@pytest.mark.parametrize("widths", [(20, 7), (7, 20)])
def test_between_two_sets(widths):
    conv, x = tracking(widths, 5), (torch.randn(40, widths[0]), torch.randn(30, widths[1]))
    edge_index = torch.randint(30, (2, 90))
    trained = conv(x, edge_index)
    assert_same_gradients(conv.eval()(x, edge_index), trained, list(conv.parameters()))
    few = edge_index[:, edge_index[1] < 3]
    assert_close(conv((x[0], x[1][:3]), few), trained[:3])


def test_what_has_no_one_summary_is_refused():
    conv, x, (edge_index, batch, _) = tracking(3, 4), torch.randn(9, 3), batch_of([4, 5])
    with pytest.raises(ValueError, match="part of one graph"):
        conv(x, edge_index, batch=batch)
    with pytest.raises(ValueError, match="needs the edges"):
        conv(x, Operators(x, Graph(edge_index, 9)))
    with pytest.raises(ValueError, match="scale='none'"):
        tracking(3, 4, scale="none")


@pytest.mark.parametrize("kind", ["neighbours", "clusters"])
def test_pygs_loaders_train_a_model_for_the_whole_graph(kind):
    pytest.importorskip("torch_sparse")
    data = planted(2000, 8000, 24, 4)
    data.edge_index, data.is_train = to_undirected(data.edge_index), torch.arange(2000) % 2 == 0
    if kind == "neighbours":
        loader = NeighborLoader(
            data, [8, 8], input_nodes=data.is_train, batch_size=100, shuffle=True
        )
    else:
        loader = ClusterLoader(ClusterData(data, 20, log=False), batch_size=4, shuffle=True)

    def accuracy_after(parts):
        layers = torch.nn.ModuleList([tracking(24, 32), tracking(32, 4)])
        optimiser = torch.optim.Adam(layers.parameters(), 0.01)

        def logits(part):
            return layers[1](layers[0](part.x, part.edge_index).relu(), part.edge_index)

        for part in parts:
            rows = slice(part.batch_size) if "batch_size" in part else part.is_train
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits(part)[rows], part.y[rows]).backward()
            optimiser.step()
        layers.eval()
        return (logits(data).argmax(1) == data.y)[~data.is_train].float().mean()

    parts = [part for _ in range(4) for part in loader]
    assert accuracy_after(parts) > accuracy_after([data] * len(parts)) - 0.05 > 0.7
