"""The layer and `prepare` on one graph, beside plain PyTorch, GCNConv and GPSConv."""

import copy

import pytest
import torch
from machine import DEVICE
from torch_geometric.nn import GCNConv, GPSConv
from workloads import Workload, made_up_graph, random, with_gradients

from allin_fast import FusedCovarianceConv, Operators


@pytest.mark.parametrize("who", ["allin_fast", "pytorch", "GCNConv", "GPSConv"])
@pytest.mark.parametrize("given", ["Operators", "Graph"])
@pytest.mark.parametrize("size", ["large", "cora_sized"])
def test_layer_with_gradients(checked, workload, who, given, size):
    """Given a Graph, the factors are built and differentiated in every call. GCNConv does less."""
    if size == "cora_sized":
        workload = Workload(made_up_graph(2708, 5300))
    elif who == "GPSConv":
        pytest.skip("its attention takes n² time")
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

    if who == "GPSConv":  # a GCNConv, global attention and an MLP
        gps = GPSConv(128, gcn, norm=None, act="gelu").to(DEVICE)
        exact = copy.deepcopy(gps).double()
        checked(
            lambda: with_gradients(gps(x, workload.csr), cotangent, x, *gps.parameters())[:2],
            lambda: with_gradients(exact(x.double(), workload.csr.double()), cotangent, x),
        )
    elif who == "GCNConv":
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
        return Operators(x, workload.graph).factors[0].chunk(3, 1)

    def plain():
        return workload.factors(x, projection)

    checked(*((ours, plain) if who == "allin_fast" else (plain, ours)))
