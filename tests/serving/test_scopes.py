import pytest
import torch

from allin_fast.data.graph_data import Edges, GraphData, Nodes
from allin_fast.serving.links import Links
from allin_fast.serving.scopes import Local, Whole

OLD = 12


def graph_of(count, index, weights):
    return GraphData("made up", Nodes(count), Edges(index, weights))


@pytest.mark.parametrize(
    ("kind", "way"), [("A", 0), ("A", 1), ("mean", 0), ("mean", 1), ("walk", 0)]
)
def test_many_hops_are_exact_if_a_new_node_touches_all_the_old_ones(kind, way):
    """Its neighbours pass its signal on to each other, along edges that the call does not bring."""
    torch.manual_seed(0)
    old = (torch.rand(OLD, OLD) < 0.4).nonzero().T  # with loops, and not symmetric
    rows = torch.cat([torch.tensor([OLD]), torch.randperm(OLD)])
    new = torch.tensor([[0, i][:: (-1) ** i] for i in range(1, OLD + 1)]).T
    old_weights, new_weights, x = torch.rand(old.shape[1]), torch.rand(OLD), torch.randn(OLD + 1, 3)

    def hops(scope, h):
        h = scope.own(h)
        for _ in range(4):
            h = scope.times(kind, way, h)
        return h

    hops(before := Whole(graph_of(OLD, old, old_weights), torch.arange(OLD)), x[:OLD])
    kept = before.states()
    kept = kept._replace(held=kept.held[rows[1:]], totals=kept.totals[rows[1:]])
    local = Local(graph_of(OLD + 1, new, new_weights), 1, rows, kept, kept.links.among(rows))
    grown = graph_of(OLD + 1, torch.cat([old, rows[new]], 1), torch.cat([old_weights, new_weights]))
    expected = hops(Whole(grown, torch.arange(OLD + 1)), x)[rows]
    torch.testing.assert_close(hops(local, x[rows]), expected, rtol=0, atol=2e-3)  # float16


def test_the_edges_into_a_hub_are_not_kept():
    spokes = torch.stack([torch.arange(1, 400), torch.zeros(399, dtype=torch.int64)])
    links = Links.of(graph_of(400, torch.cat([spokes, spokes.flip(0)], 1), None))
    assert links.among(torch.tensor([7, 0, 999])).index.tolist() == [[1], [0]]
