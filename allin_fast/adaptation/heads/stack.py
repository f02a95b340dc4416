"""Joining heads into calibrated outputs, and choosing among classes, on held-out labels."""

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits
from torch import Tensor

from ...tasks.metrics import RANKING, against_the_rest, measure
from ...tasks.task import Task

_PENALTY = 2.0  # in units of one row's loss; it spreads the weight over heads that agree
_CHANCE = 3.0  # standard errors
# Heads are nearly collinear, so the loss is flat near its optimum. In float32, or with SciPy's
# defaults, the search stops short, at a point that rounding moves by 1e-3 in probability.
_STOPPING = {"maxiter": 300, "maxcor": 30, "ftol": 0, "gtol": 1e-8}


def beyond_chance(predictions: Tensor, deviations: Tensor, is_allowed: Tensor) -> Tensor:
    """The heads that agree with held-out labels by more than luck, or else the best one.

    Among a dozen heads some fit noise, and a stack would trust them.
    """
    agreement = (predictions * deviations).sum(2)  # [heads, rows]
    z = agreement.sum(1) / agreement.norm(dim=1).clamp(min=1e-12)
    return is_allowed & (z >= z[is_allowed].max().clamp(max=_CHANCE))


def fit_stack(
    predictions: Tensor, encoded: Tensor, prior: Tensor, task: Task
) -> tuple[Tensor, Tensor]:
    """Non-negative weights for [heads, rows, outputs] predictions, and a bias, by likelihood."""
    sizes = predictions.square().mean((1, 2)).sqrt()
    gains = (sizes > 1e-5) / sizes.clamp(min=1e-5)
    count, scaled = len(predictions), (predictions * gains[:, None, None]).flatten(1).double()
    units = torch.ones(count + len(prior))
    if task.name == "classes":  # the loss curves little along a rare class's bias
        units[count:] = (prior.exp() + 1 / len(encoded)).rsqrt()

    @torch.enable_grad()
    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.tensor(values, requires_grad=True)
        parameters = point * units
        outputs = (
            (parameters[:count] @ scaled).view(predictions.shape[1:]) + prior + parameters[count:]
        )
        penalty = _PENALTY * (0.1 if task.name == "regression" else 1)
        loss = task.loss(outputs, encoded) + penalty * parameters.square().sum() / len(encoded)
        return loss.item(), torch.autograd.grad(loss, point)[0].numpy()

    bounds = [(0, None)] * count + [(None, None)] * len(prior)
    with threadpool_limits(1, "blas"):  # SciPy's idle threads would spin on torch's cores
        found = minimize(
            objective, np.zeros(len(units)), jac=True, bounds=bounds, options=_STOPPING
        )
    parameters = torch.from_numpy(found.x).float() * units
    return parameters[:count] * gains, prior + parameters[count:]


def held_out_score(outputs: Tensor, encoded: Tensor, task: Task) -> float:
    """The chosen metric, on encoded labels."""
    y = encoded.reshape(len(encoded), -1)
    if task.name == "classes" and task.metric in RANKING:
        y, outputs = against_the_rest(y, list(range(task.width)), outputs.softmax(1))
    elif task.name == "classes":
        outputs = outputs.argmax(1, keepdim=True)
    return measure(task.metric, y, outputs) or 0.0
