"""A prepared batch of 256 molecules at width 128, forward and backward."""

import pytest
import torch
from machine import DEVICE
from torch_geometric.nn import GINConv
from torch_geometric.utils import scatter, to_dense_batch
from workloads import molecules, random, with_gradients

from allin_fast import FusedCovarianceConv, Graph, Operators


class Molecules:
    def __init__(self):
        self.edge_index, self.batch = molecules()
        nodes = len(self.batch)
        self.h, self.cotangent = random(nodes, 128, grad=True), random(nodes, 128)
        self.graph = Graph(self.edge_index, nodes, batch=self.batch)
        self.operators = Operators(self.h.detach(), self.graph)
        self.factors = [f.contiguous() for f in self.operators.factors[0].chunk(3, 1)]
        self.padded = [to_dense_batch(f, self.batch)[0] for f in self.factors]
        self.tiles = [f @ f.mT for f in self.padded]

    def by_bmm(self, h, hop):
        """Each graph's padded K is kept, which is the fastest form with to_dense_batch."""
        padded, mask = to_dense_batch(h, self.batch)
        return (self.tiles[hop] @ padded)[mask]

    def by_scatter(self, h, hop):
        f = self.factors[hop]
        blocks = scatter(f[:, :, None] * h[:, None], self.batch)
        return (f[:, None] @ blocks[self.batch])[:, 0]


@pytest.fixture(scope="module")
def data():
    return Molecules()


slow_scatter = pytest.param("scatter", marks=pytest.mark.full)


@pytest.mark.parametrize("who", ["allin_fast", "dense_bmm", slow_scatter])
def test_molecule_covariances(checked, data, who):
    def run(product):
        return lambda: with_gradients(
            sum(product(data.h, hop) for hop in range(3)), data.cotangent, data.h
        )

    products = {
        "allin_fast": data.operators.covariance,
        "dense_bmm": data.by_bmm,
        "scatter": data.by_scatter,
    }
    checked(run(products[who]), run(products["allin_fast" if who == "dense_bmm" else "dense_bmm"]))


@pytest.mark.parametrize("who", ["allin_fast_concat", "GINConv"])
@pytest.mark.parametrize("given", ["Operators", "Graph"])
def test_molecule_layer(checked, data, who, given):
    h, (source, target) = data.h, data.edge_index
    if who == "GINConv":
        mlp = [torch.nn.Linear(128, 128), torch.nn.ReLU(), torch.nn.Linear(128, 128)]
        conv, edges = GINConv(torch.nn.Sequential(*mlp)).to(DEVICE), data.edge_index
    else:
        conv = FusedCovarianceConv(128, 128, combine="concat", seed=0).to(DEVICE)
        edges = data.operators if given == "Operators" else data.graph

    def expected():
        if who == "GINConv":
            return conv.nn(h.index_add(0, target, h[source]))
        own, local, *rest = (h @ conv.mixer.weight).tensor_split(5, 1)
        terms = [own, data.operators.adjacency(local), *map(data.by_bmm, rest, range(3))]
        return torch.cat(terms, 1)

    def step():
        return with_gradients(conv(h, edges), data.cotangent, h, *conv.parameters())

    checked(step, expected, actual=lambda: conv(h, edges))
