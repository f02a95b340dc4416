"""One layer on dense features and plain edges, as when it is written where GCNConv stood."""

import copy

import pytest
import torch
from machine import DEVICE
from torch_geometric.nn import GCNConv, GINConv
from workloads import Workload, made_up_graph, molecules, random

from allin_fast import FusedCovarianceConv


def inputs(case, workload):
    """x, edge_index and the output's width."""
    if case == "molecules":
        edge_index, batch = molecules(128)
        return random(len(batch), 128).relu().requires_grad_(), edge_index, 128
    if case != "large":
        workload = Workload(made_up_graph(2708, 5300))
    if case == "words":
        return (random(2708, 1433) > 2.2).float(), workload.edge_index, 16
    width = 256 if case == "large" else 64
    return random(workload.nodes, width).relu().requires_grad_(), workload.edge_index, width


@pytest.mark.parametrize("who", ["allin_fast", "GCNConv", "GINConv"])
@pytest.mark.parametrize(
    "case", ["words", "hidden", "molecules", pytest.param("large", marks=pytest.mark.full)]
)
def test_swap(checked, workload, who, case):
    if who == "GINConv" and case != "molecules":
        pytest.skip("it is the rival on molecules")
    x, edge_index, width = inputs(case, workload)
    if who == "GCNConv":
        conv = GCNConv(x.shape[1], width)
    elif who == "GINConv":
        mlp = [torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Linear(width, width)]
        conv = GINConv(torch.nn.Sequential(*mlp))
    else:
        conv = FusedCovarianceConv(x.shape[1], width, seed=0)
    exact, cotangent = copy.deepcopy(conv.to(DEVICE)).double(), random(len(x), width)
    wanted = [*conv.parameters(), *[x] * x.requires_grad]
    checked(
        lambda: torch.autograd.grad(conv(x, edge_index), wanted, cotangent),
        torch.no_grad()(lambda: exact(x.double(), edge_index)),
        actual=lambda: conv(x, edge_index),
    )
