"""Under TF32, the Triton backend keeps F and y in float16."""

import pytest
import torch
from helpers import assert_close, assert_same_gradients, awkward_graph, on

from allin_fast import AllIn

TF32 = 4 * 2**-11  # four of its roundings


def outputs(target, settings, features=20, unit=1.0, is_training=True, shift=0.0):
    """The model, whether it stored halves, and its outputs in TF32 and in float32."""
    if target.backend != "triton":
        pytest.skip("only the Triton backend has TF32")
    settings = {"hidden_channels": 80, "walk_length": 0, "dropout": 0.3} | settings
    model = AllIn(**settings, backend="triton").to(target.device).train(is_training)
    model.affine.data += 0.2 * torch.randn_like(model.affine)
    model.affine.data[:, 2] += shift * torch.randn_like(model.affine[:, 2]).sign()
    x, edge_index, weight = on(
        target.device, unit * torch.randn(67, features), *awkward_graph(edges=150)
    )
    operators, found = model.prepare(x, edge_index, edge_weight=weight), []
    for precision in "high", "highest":
        torch.set_float32_matmul_precision(precision)
        torch.manual_seed(1)
        found.append(model(x, operators))
    return model, torch.float16 in operators.cache, found


@pytest.mark.parametrize(
    ("settings", "features"),
    [
        ({"hidden_channels": 320, "num_layers": 2}, 48),
        ({"hidden_channels": 192, "hops": 1, "num_layers": 2, "walk_length": 3}, 7),
        ({"scale": "whitened", "projection_dim": 16}, 20),
    ],
)
def test_a_step_is_as_exact_as_tf32(target, settings, features):
    # Far from ReLU's kink, at which any rounding can switch a gradient on or off.
    model, is_halved, found = outputs(target, settings, features, shift=10.0)
    torch.set_float32_matmul_precision("high")
    assert is_halved
    assert_same_gradients(*found, list(model.parameters()), TF32)


@pytest.mark.parametrize(("unit", "is_training"), [(1e-8, True), (1e8, True), (1.0, False)])
@torch.no_grad()
def test_no_unit_of_the_features_leaves_the_range_of_float16(target, unit, is_training):
    _, is_halved, found = outputs(target, {}, unit=unit, is_training=is_training)
    assert is_halved
    assert_close(*found, TF32)


@pytest.mark.parametrize(
    "settings",
    [{"scale": "none"}, {"hidden_channels": 400}, {"hidden_channels": 22}, {"operators": "IK"}],
)
@torch.no_grad()
def test_other_models_stay_in_float32(target, settings):
    _, is_halved, found = outputs(target, settings | {"num_layers": 2})
    assert not is_halved
    assert_close(*found, TF32)
