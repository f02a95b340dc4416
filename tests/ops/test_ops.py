"""The torch.library registrations: schemas, fakes and gradients."""

import pytest
import torch
from helpers import awkward_graph
from torch.utils._pytree import tree_flatten, tree_unflatten
from torch.utils.flop_counter import FlopCounterMode

from allin_fast import Graph
from allin_fast.graph.batching import Batching
from allin_fast.ops import listed
from allin_fast.ops.covariance import covariance
from allin_fast.ops.epilogue import epilogue, epilogue_backward
from allin_fast.ops.gains import row_products, with_gains
from allin_fast.ops.join import join
from allin_fast.ops.mix import mix
from allin_fast.ops.products import expand, gram
from allin_fast.ops.project import project
from allin_fast.ops.propagate import propagate
from allin_fast.ops.slices import expand_slices

NAMES = [
    "project",
    "propagate",
    "gram",
    "expand",
    "covariance",
    "segments",
    "mix",
    "join",
    "with_gains",
    "row_products",
    "expand_slices",
    "epilogue",
    "epilogue_backward",
]


def call(name, device, dtype):
    def random(*shape):
        return torch.randn(shape, dtype=dtype, device=device, requires_grad=True)

    graph = Graph(awkward_graph(9, 20)[0].to(device), 9)
    adjacency = [listed(csr) for csr in graph.adjacency(dtype)]
    segments = listed(Batching.from_ptr(torch.tensor([0, 4, 9], device=device), 9).segments)
    seed = torch.tensor(3, device=device)
    plain = [random(*shape).detach() for shape in [(9, 5), (9, 5), (3, 5)]]
    return {
        "project": (project, random(9, 4), random(4, 3)),
        "propagate": (propagate, random(9, 3), *adjacency, True),
        "gram": (gram, random(9, 4), random(9, 5), 2),
        "expand": (expand, random(9, 4), random(2, 2, 3), 6),
        "covariance": (covariance, random(9, 4), random(9, 4), random(9, 5), [], 2),
        "segments": (covariance, random(9, 4), random(9, 4), random(9, 5), segments, 2),
        "mix": (mix, random(9, 7), *adjacency, [random(9, 4)], segments, [2, 2, 3], 2),
        "join": (join, [random(9, 2), random(9, 3)]),
        "with_gains": (with_gains, random(9, 6), random(9, 3)),
        "row_products": (row_products, random(9, 6), random(9, 6), 3),
        "expand_slices": (expand_slices, plain[:2], [random(1, 5, 2), random(2, 3, 2)], [2, 4]),
        "epilogue": (epilogue, random(9, 5), random(3, 5), random(9, 5), seed, 0.3),
        "epilogue_backward": (epilogue_backward, *plain, seed, 0.3),
    }[name]


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(target, name):
    op, *arguments = call(name, target.device, torch.float32)
    results = torch.library.opcheck(op.registered, (*arguments, target.backend))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", NAMES[:-1])
@pytest.mark.parametrize("route", ["eager", "registered"])
def test_gradcheck(name, route):
    op, *arguments = call(name, "cpu", torch.float64)
    op = op if route == "eager" else op.registered
    leaves, tree = tree_flatten([*arguments, "torch"])  # gradcheck does not look inside lists
    assert torch.autograd.gradcheck(lambda *flat: op(*tree_unflatten(flat, tree)), leaves)


def test_a_dispatch_mode_gets_the_registered_op(monkeypatch):
    left = torch.randn(9, 4)
    monkeypatch.setattr(gram, "function", None)  # only the registered op is left
    with FlopCounterMode(display=False):
        found = gram(left, left, 1, "cpu")[0]
    torch.testing.assert_close(found, left.T @ left)
