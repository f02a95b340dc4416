"""The layer, `prepare` and a training step on one graph, beside plain PyTorch and GCNConv."""

import pytest
import torch
from torch_geometric.nn import GCNConv
from workloads import DEVICE, Workload, random, with_gradients

from allin_fast import AllIn, FusedCovarianceConv, Operators
from allin_fast.data.synthetic import planted_graph


@pytest.mark.parametrize("who", ["allin_fast", "pytorch", "GCNConv"])
@pytest.mark.parametrize("given", ["Operators", "Graph"])
@pytest.mark.parametrize("size", ["large", "cora_sized"])
def test_layer_with_gradients(checked, workload, who, given, size):
    """Given a Graph, the factors are built and differentiated in every call. GCNConv does less."""
    if size == "cora_sized":
        workload = Workload(planted_graph(2708, 5300, features=1).edge_index, 2708)
    x, cotangent = random(workload.nodes, 128, grad=True), random(workload.nodes, 128)
    conv = FusedCovarianceConv(128, 128, seed=0).to(DEVICE)
    gcn, inputs = GCNConv(128, 128, normalize=False).to(DEVICE), (x, conv.mixer.weight)
    edges = Operators(x.detach(), workload.graph) if given == "Operators" else workload.graph
    kept = workload.factors(x.detach(), conv.projection)

    def plain():
        factors = kept if given == "Operators" else workload.factors(x, conv.projection)
        own, local, *rest = conv.mixer.gated_weight().chunk(5, 1)
        out = torch.addmm(conv.bias, x, own) + workload.propagate(x @ local)
        for f, weight in zip(factors, rest, strict=True):
            out = torch.addmm(out, f, f.T @ x @ weight)
        return with_gradients(out, cotangent, *inputs)

    if who == "GCNConv":
        checked(
            lambda: with_gradients(gcn(x, workload.csr), cotangent, x, gcn.lin.weight),
            lambda: with_gradients(workload.propagate(gcn.lin(x)), cotangent, x, gcn.lin.weight),
        )
    elif who == "pytorch":
        checked(plain, lambda: with_gradients(conv(x, edges), cotangent, *inputs))
    else:
        checked(lambda: with_gradients(conv(x, edges), cotangent, *inputs), plain)


@pytest.mark.parametrize("who", ["allin_fast", "pytorch"])
def test_prepare(checked, workload, who):
    x = random(workload.nodes, 128)
    projection = Operators(x, workload.graph).projection

    def ours():
        return Operators(x, workload.graph)._factors[0].chunk(3, 1)

    def plain():
        return workload.factors(x, projection)

    checked(*((ours, plain) if who == "allin_fast" else (plain, ours)))


@pytest.mark.parametrize("who", ["allin_fast", "pytorch"])
@pytest.mark.parametrize("mode", ["training_step", "inference"])
def test_model(checked, workload, who, mode):
    """Three layers of width 320. The rival has every trick but torch.compile."""
    x, y = random(workload.nodes, 128), torch.randint(40, [workload.nodes], device=DEVICE)
    model, head = AllIn(walk_length=0).to(DEVICE), torch.nn.Linear(320, 40).to(DEVICE)
    operators = model.prepare(x, workload.graph)
    factors = workload.factors(x, operators.projection)
    parameters = [*model.parameters(), *head.parameters()]
    optimiser = torch.optim.Adam(parameters)

    def plain():
        h = x
        for i, (mixer, (bias, scale, shift)) in enumerate(
            zip(model.mixers, model.affine, strict=True)
        ):
            z = h @ (mixer.weight if i else operators.projection @ mixer.weight)
            out = torch.layer_norm(
                torch.cat(workload.terms(z, factors), 1) + bias, [320], scale, shift
            )
            out = torch.dropout(out.relu(), model.dropout, model.training)
            h = h + out if i else out
        return h

    def ours():
        return model(x, operators)

    def without_dropout(forward):
        model.eval()
        out = forward()
        return with_gradients(out, out.detach(), *model.parameters())

    contender, other = (ours, plain) if who == "allin_fast" else (plain, ours)

    def step():
        model.train()
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(contender()), y).backward()
        optimiser.step()

    timed = step if mode == "training_step" else torch.no_grad()(contender)
    checked(timed, lambda: without_dropout(other), actual=lambda: without_dropout(contender))
