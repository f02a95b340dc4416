"""Joining heads into calibrated outputs, on held-out labels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor

from ...core.progress import counter
from ...tasks.task import Task
from ...tasks.thresholds import decision_offsets

_PENALTY = 2.0  # in units of one row's loss; it spreads the weight over heads that agree
# In the same units: for a change to a weight, as a share of the stack's own size, and for an entry
# of the matrix that mixes the classes.
_CHANGE_PENALTY, _MIXING_PENALTY = 50.0, 8.0
_LEAST_NOISE = 0.1  # of the values' variance. Near none, large weights would cancel each other
_CHANCE = 3.0  # standard errors
# Below so many held-out labels for each class, fitting a weight for each head would fit noise.
_FEW_LABELS, _SHARPNESS = 15, 2.0
# So few labels cannot show that the heads know nothing, and a scale of 0 gives every row one class.
_LEAST_SCALE = 0.05
_BLEND_PENALTY, _FIXED = 10.0, 1e6
# Heads are nearly collinear, so the loss is flat near its optimum. In float32, or with SciPy's
# defaults, the search stops short, at a point that rounding moves by 1e-3 in probability.
_STOPPING = {"maxiter": 300, "maxcor": 30, "ftol": 0, "gtol": 1e-8}
_MANY_CLASSES = 100  # beyond so many, the matrix that mixes them would take most of the time
_THREADS = ThreadpoolController()
_SHARED_OUTPUTS = 100_000  # a loss over fewer is no faster on several threads


class Stack(NamedTuple):
    weights: Tensor  # [heads]
    bias: Tensor  # [outputs]
    offsets: Tensor  # [outputs], for deciding among classes
    mixing: Tensor | None = None  # [outputs, outputs]

    @staticmethod
    def fit(
        predictions: Tensor,
        deviations: Tensor,
        encoded: Tensor,
        prior: Tensor,
        task: Task,
        refines: bool,
    ) -> "Stack":
        """For [heads, rows, outputs] predictions of the labels' `deviations`."""
        if len(task.classes) > _MANY_CLASSES:  # a few rows of each class settle the weights
            rows = slice(-_FEW_LABELS * len(task.classes), None)
            predictions, deviations, encoded = predictions[:, rows], deviations[rows], encoded[rows]
        found = Stack(
            *stack(predictions, deviations, encoded, prior, task), torch.zeros_like(prior)
        )
        if refines and _suits_refining(len(encoded), task):
            found = _refined(found, predictions, encoded, task)
        if task.name != "classes":
            return found
        outputs = found.outputs(torch.tensordot(found.weights, predictions, 1))
        return found._replace(offsets=decision_offsets(outputs, encoded, task.metric))

    def outputs(self, total: Tensor) -> Tensor:
        """From the heads' weighted sum."""
        return (total if self.mixing is None else total @ self.mixing) + self.bias


def are_few(labels: int, task: Task) -> bool:
    return labels < _FEW_LABELS * max(4, len(task.classes))


def stack(
    predictions: Tensor, deviations: Tensor, encoded: Tensor, prior: Tensor, task: Task
) -> tuple[Tensor, Tensor]:
    """Non-negative weights for the heads that beat chance, and a bias."""
    if not len(predictions):
        return torch.zeros(0), prior
    agreement = (predictions * deviations).sum(2)
    z = agreement.sum(1) / agreement.norm(dim=1).clamp(min=1e-12)  # standard errors above chance
    if are_few(len(encoded), task):
        shares = (_SHARPNESS * z).softmax(0) * _gains(predictions)
        mean = torch.tensordot(shares, predictions, 1)[None]
        weight, bias = fit_stack(mean, encoded, prior, task, _PENALTY / 4, 0.5, _LEAST_SCALE)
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
    least: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Weights from `least` up and a bias, by likelihood. The weights are drawn towards `start`."""
    gains = _gains(predictions)
    scaled = (predictions * gains[:, None, None]).flatten(1).double()
    penalty *= 0.1 if task.name == "regression" else 1
    how = torch.full_like(gains, start), penalty, penalty, prior, encoded, task, least
    weights, shift = _fit(lambda w: w @ scaled, *how)
    return weights * gains, prior + shift


def blend_weights(outputs: Tensor, encoded: Tensor, task: Task) -> Tensor:
    """For the [members, rows, outputs] of whole models. The first starts with half of the weight,
    and the others share one, since they differ only by their seeds."""
    if len(outputs) == 1:
        return torch.ones(1)
    pair, weights = torch.stack([outputs[0], outputs[1:].mean(0)]).double(), torch.full([2], 0.5)
    if task.count(encoded):
        how = weights, _BLEND_PENALTY, _FIXED, torch.zeros(task.width), encoded, task, 0
        weights = _fit(lambda w: torch.tensordot(w, pair, 1), *how)[0]
    return torch.cat([weights[:1], weights[1:].repeat(len(outputs) - 1) / (len(outputs) - 1)])


def _suits_refining(labels: int, task: Task) -> bool:
    """On two classes, signed weights only fitted noise."""
    return not are_few(labels, task) and (len(task.classes) > 2 or task.name == "regression")


def _refined(first: Stack, predictions: Tensor, encoded: Tensor, task: Task) -> Stack:
    """Weights may now fall below zero, so that one head can take out what two others both count.

    A matrix mixes classes that are alike, or in order, or rare, whose ridge scores are faint.
    """
    weights, bias = first.weights, first.bias
    total = torch.tensordot(weights, predictions, 1)
    if not weights.any():
        return first
    gains = _gains(predictions) * total.square().mean().sqrt()
    scaled, start = (predictions * gains[:, None, None]).flatten(1).double(), total.flatten()
    # A squared error is a log-likelihood once it is put over twice the noise's variance.
    noise = max(_LEAST_NOISE, float(task.loss(total + bias, encoded)))
    unit = 2 * noise if task.name == "regression" else 1
    how = gains * 0, _CHANGE_PENALTY * unit, unit, bias, encoded, task
    changes, shift = _fit(lambda change: start + change @ scaled, *how)
    weights, bias = weights + changes * gains, bias + shift
    if not 0 < len(task.classes) <= _MANY_CLASSES:
        return first._replace(weights=weights, bias=bias)
    total, identity = torch.tensordot(weights, predictions, 1).double(), torch.eye(len(bias))
    how = identity.flatten(), _MIXING_PENALTY, 1, bias, encoded, task
    entries, shift = _fit(lambda entries: total @ entries.view_as(identity), *how)
    return first._replace(weights=weights, bias=bias + shift, mixing=entries.view_as(identity))


def _fit(
    outputs_of: Callable[[Tensor], Tensor],
    centre: Tensor,
    penalty: float,
    shift_penalty: float,
    bias: Tensor,
    encoded: Tensor,
    task: Task,
    least: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The parameters, drawn towards `centre`, and the shift of the bias with the least loss."""
    count, rows = len(centre), len(encoded)
    units = torch.ones(len(bias), dtype=torch.float64)
    if task.name == "classes":  # the loss curves little along a rare class's bias
        units = (bias.double().softmax(0) + 1 / rows).rsqrt()

    @torch.enable_grad()
    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        point = torch.from_numpy(values).requires_grad_()
        parameters, shift = point[:count], point[count:] * units
        loss = task.loss(outputs_of(parameters).view(rows, -1) + (bias + shift), encoded)
        pull = penalty * (parameters - centre).square().sum() + shift_penalty * shift @ shift
        loss += pull / rows
        bar.update()
        return loss.item(), torch.autograd.grad(loss, point)[0].numpy()

    start = np.r_[centre.double().numpy(), np.zeros(len(bias))]
    bounds = None if least is None else [(least, None)] * count + [(None, None)] * len(bias)
    # SciPy's idle threads would spin on the cores of torch.
    limited = "blas" if rows * len(bias) >= _SHARED_OUTPUTS else None
    with _THREADS.limit(limits=1, user_api=limited), counter("stacking", "step") as bar:
        found = minimize(
            objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=_STOPPING
        )
    point = torch.from_numpy(found.x)
    return point[:count].float(), (point[count:] * units).float()
