"""Joining heads into calibrated outputs, on held-out labels."""

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor

from ...tasks.task import Task

_PENALTY = 2.0  # in units of one row's loss; it spreads the weight over heads that agree
_CHANCE = 3.0  # standard errors
# Below so many held-out labels for each class, fitting a weight for each head would fit noise.
_FEW_LABELS, _SHARPNESS = 15, 3.0
# Heads are nearly collinear, so the loss is flat near its optimum. In float32, or with SciPy's
# defaults, the search stops short, at a point that rounding moves by 1e-3 in probability.
_STOPPING = {"maxiter": 300, "maxcor": 30, "ftol": 0, "gtol": 1e-8}
_THREADS = ThreadpoolController()


def are_few(labels: int, task: Task) -> bool:
    return labels < _FEW_LABELS * max(4, len(task.classes))


def stack(
    predictions: Tensor, deviations: Tensor, encoded: Tensor, prior: Tensor, task: Task
) -> tuple[Tensor, Tensor]:
    """Weights for [heads, rows, outputs] predictions of the labels' `deviations`, and a bias."""
    if not len(predictions):
        return torch.zeros(0), prior
    agreement = (predictions * deviations).sum(2)
    z = agreement.sum(1) / agreement.norm(dim=1).clamp(min=1e-12)  # standard errors above chance
    if are_few(len(encoded), task):
        shares = (_SHARPNESS * z).softmax(0) * _gains(predictions)
        mean = torch.tensordot(shares, predictions, 1)[None]
        weight, bias = fit_stack(mean, encoded, prior, task, _PENALTY / 4, start=0.5)
        return weight * shares, bias
    # Among a dozen heads some fit noise, and a stack would trust them.
    weights, is_kept = torch.zeros(len(z)), z >= z.max().clamp(max=_CHANCE)
    weights[is_kept], bias = fit_stack(predictions[is_kept], encoded, prior, task)
    return weights, bias


def _gains(predictions: Tensor) -> Tensor:
    sizes = predictions.square().mean((1, 2)).sqrt()
    return (sizes > 1e-5) / sizes.clamp(min=1e-5)


def fit_stack(
    predictions: Tensor,
    encoded: Tensor,
    prior: Tensor,
    task: Task,
    penalty: float = _PENALTY,
    start: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Non-negative weights and a bias, by likelihood. The weights are drawn towards `start`."""
    count, gains = len(predictions), _gains(predictions)
    scaled = (predictions * gains[:, None, None]).flatten(1).double()
    units, centre = np.ones(count + len(prior)), np.r_[[start] * count, [0] * len(prior)]
    if task.name == "classes":  # the loss curves little along a rare class's bias
        units[count:] = (prior.exp() + 1 / len(encoded)).rsqrt().numpy()
    penalty *= (0.1 if task.name == "regression" else 1) / len(encoded)

    @torch.enable_grad()
    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        point, moved = torch.from_numpy(values * units), values * units - centre
        outputs = (point[:count] @ scaled).view(predictions.shape[1:]).add_(prior + point[count:])
        loss = task.loss(outputs.requires_grad_(), encoded)
        (slopes,) = torch.autograd.grad(loss, outputs)
        gradient = torch.cat([scaled @ slopes.flatten(), slopes.sum(0)]).numpy()
        return loss.item() + penalty * moved @ moved, (gradient + 2 * penalty * moved) * units

    bounds = [(0, None)] * count + [(None, None)] * len(prior)
    with _THREADS.limit(limits=1, user_api="blas"):  # idle ones would spin on the cores of torch
        found = minimize(objective, centre, jac=True, bounds=bounds, options=_STOPPING)
    parameters = torch.from_numpy(found.x * units).float()
    return parameters[:count] * gains, prior + parameters[count:]
