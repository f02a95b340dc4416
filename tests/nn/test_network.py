"""The default network of `train`: its plan, and its result beside the dense definition."""

from dataclasses import replace
from itertools import pairwise

import pytest
import torch
from helpers import assert_same_gradients, awkward_graph, batch_of, on, ring

from allin_fast import AllIn, reference
from allin_fast.distributed.ranks import ALONE
from allin_fast.training.predictor import Predictor
from allin_fast.training.settings import Settings

SMALL = Settings(
    learned_input=True, hidden_channels=22, projection_dim=6, scale="whitened", walk_length=0
)


def network(backend="auto", **changes):
    settings = replace(
        SMALL, **{"structure_weight": 0.3, "residual_scale": 1, "dropout": 0.0} | changes
    )
    return Predictor(settings, 2, False, 0, backend).encoder


def dense(model, x, edge_index, structure, projection):
    a = reference.adjacency(edge_index, len(x))
    k = reference.covariances(x, a, projection, scale="whitened")[-1]

    def finish(y, affine):
        bias, scale, shift = affine.double()
        return torch.layer_norm(y + bias, y.shape[1:], scale, shift).relu()

    inputs = (torch.cat([x, structure], 1).double() - model.mean) * model.gain
    h = finish(inputs @ model.mixers[0].weight.double(), model.affine[0])
    for form, affine in zip(model.mixers[1:], model.affine[1:], strict=True):
        own, local, far = (h @ form.weight.double()).split(form.widths[:3], 1)
        h = h + finish(torch.cat([own, a @ local, k @ far], 1), affine)
    return h


@pytest.mark.parametrize(("width", "operators"), [(22, "IAK"), (64, "IAK"), (9, "IA"), (9, "K")])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("sizes", [[67], [30, 1, 36]], ids=["one graph", "batch"])
def test_it_is_fused_and_equals_the_definition(target, width, operators, is_sparse, sizes):
    model = network(target.backend, hidden_channels=width, operators=(operators,)).to(target.device)
    model.affine.data += 0.2 * torch.randn_like(model.affine)
    x, edge_index, batch, ptr = on(target.device, torch.randn(67, 12).relu(), *batch_of(sizes))
    given = x.to_sparse() if is_sparse else x
    prepared = model.prepare(given, edge_index, batch=batch if sizes[1:] else None)
    model.calibrate(prepared, ALONE)
    assert {plan.path.value for plan in model.plans(prepared)} == {"fused"}
    (structure,), spans = model.context(prepared), pairwise(ptr)
    expected = [
        dense(model, x[a:b], edge_index[:, 3 * a : 3 * b] - a, structure[a:b], prepared.projection)
        for a, b in spans
    ]
    assert_same_gradients(model(given, prepared), torch.cat(expected), list(model.parameters()))


def test_a_degree_that_was_constant_counts_for_nothing_later():
    model, x = network(operators=("I",)), torch.randn(67, 4)
    model.calibrate(model.prepare(x, ring(67)), ALONE)
    assert torch.equal(model(x, ring(67)), model(x, awkward_graph()[0]))


@pytest.mark.parametrize(
    ("build", "first", "later"),
    [
        (network, "linear, fused", "concat, fused"),
        (lambda: network(combine="shared"), "linear, fused", "shared, fused"),
        (
            lambda: network(combine="sum"),
            "linear, fused",
            "sum, weights first (this form has no kernel)",
        ),
        (lambda: AllIn(hidden_channels=20), "concat, precomputed", "concat, fused"),
        (
            lambda: AllIn(hidden_channels=20, input_dropout=0.1),
            "concat, weights first (it is not residual)",
            "concat, fused",
        ),
    ],
)
def test_a_plan_names_the_path_and_what_keeps_it_from_the_fused_one(build, first, later):
    model = build()
    operators = model.prepare(torch.randn(67, 12), awkward_graph()[0])
    if not isinstance(model, AllIn):
        model.calibrate(operators, ALONE)
    plans = model.plans(operators)
    assert [str(plan) for plan in plans[:3]] == [f"{each}, cpu" for each in (first, later, later)]


@pytest.mark.parametrize("rank", [4, 16])
def test_rings_whose_hops_make_all_nodes_alike_have_next_to_no_covariance(target, rank):
    """One hop turns a pattern of period three into a constant, as on a crown ether."""
    sizes = torch.arange(18, 78, 3).repeat(1 if target == ("triton", "cpu") else 10)
    starts, batch = sizes.cumsum(0) - sizes, torch.repeat_interleave(sizes)
    edge_index = torch.cat([ring(int(n)) + at for n, at in zip(sizes, starts, strict=True)], 1)
    kinds = (torch.rand(len(sizes), 2, 93) < 0.1).float()
    x = kinds[batch, (torch.arange(len(batch)) % 3 == 0).long()]
    x, edge_index, batch = on(target.device, x, edge_index, batch)
    model = network(target.backend, projection_dim=rank).to(target.device)
    (factors,) = model.prepare(x, edge_index, batch=batch).factors
    assert factors.abs().max() < 0.01
