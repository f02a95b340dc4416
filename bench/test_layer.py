"""The layer and `prepare` on one graph, beside plain PyTorch, GCNConv and GPSConv."""

import copy
from itertools import accumulate

import pytest
import torch
from machine import DEVICE
from torch_geometric.nn import GCNConv, GPSConv
from workloads import Workload, made_up_graph, random, with_gradients

from allin_fast import FusedCovarianceConv, Operators


def whitened(workload, x, conv):
    """The default layer's factors, as docs/method.md defines them."""

    def solved(m, ridge, floor=0):
        gram, identity = m.mT @ m, torch.eye(m.shape[-1], device=DEVICE)
        shift = (ridge * m.square().sum((-2, -1), keepdim=True) + floor) / m.shape[-1]
        return m @ torch.linalg.cholesky(gram + shift * identity).inverse().mT

    def hops(r):
        return list(accumulate(range(conv.hops), lambda h, _: workload.propagate(h), initial=r))

    far = hops(x @ conv.projection)[-1]
    r = torch.stack(hops(x @ solved(x.T @ hops(far - far.mean(0))[-1], 0.01)))
    f = solved(r - r.mean(1, keepdim=True), 0.3, 1e-6 * r.square().sum((1, 2), keepdim=True))
    lengths = f.norm(dim=2, keepdim=True)
    typical = lengths.square().mean(1, keepdim=True).sqrt()
    return (f * typical / (lengths + 0.1 * typical)).transpose(0, 1).flatten(1)


@pytest.mark.parametrize("who", ["allin_fast", "pytorch", "GCNConv", "GPSConv"])
@pytest.mark.parametrize("given", ["Operators", "Graph"])
@pytest.mark.parametrize("size", ["large", "cora_sized"])
def test_layer_with_gradients(checked, workload, who, given, size):
    """Given a Graph, the factors are built in every call. GCNConv does less."""
    if size == "cora_sized":
        workload = Workload(made_up_graph(2708, 5300))
    elif who == "GPSConv":
        pytest.skip("its attention takes n² time")
    x, cotangent = random(workload.nodes, 128, grad=True), random(workload.nodes, 128)
    conv = FusedCovarianceConv(128, 128, seed=0).to(DEVICE)
    gcn, inputs = GCNConv(128, 128, normalize=False).to(DEVICE), (x, conv.mixer.weight)
    edges = workload.graph
    if given == "Operators":
        settings = {"hops": conv.hops, "scale": conv.scale, "projection": conv.projection}
        edges = Operators(x.detach(), edges, **settings)
    kept = whitened(workload, x.detach(), conv)

    def plain():
        f = kept if given == "Operators" else whitened(workload, x.detach(), conv)
        (own, z), gates = (x @ conv.mixer.weight).chunk(2, 1), conv.mixer.gates
        sums = f.T @ z * gates[2:].repeat_interleave(conv.projection_dim)[:, None]
        local = conv.bias.addcmul(own, gates[0]).addcmul(workload.propagate(z), gates[1])
        return with_gradients(local.addmm(f, sums), cotangent, *inputs)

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
