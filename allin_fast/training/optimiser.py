"""Adam, with Muon for the residual layers' weights if the settings ask for it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..pipeline.annealing import cosine
from .predictor import Predictor
from .settings import Settings

_INPUT_GAIN = 2  # of a learned input's rate, over the rest's
_MOMENTUM = 0.9
# Of Muon's Newton-Schulz iteration (Jordan et al. 2024), which takes singular values to near 1.
_COEFFICIENTS, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


class Muon(torch.optim.Optimizer):
    """Steps along the orthogonalised momentum, for matrices of one shape.

    torch's own Muon takes one matrix at a time and in bfloat16, which most CPUs only emulate.
    """

    def __init__(self, weights: Iterable[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights, state = group["params"], self.state[group["params"][0]]
        grads = torch.stack([weight.grad for weight in weights])
        if group["weight_decay"]:
            grads.add_(torch.stack(weights), alpha=group["weight_decay"])
        if not state:
            state["momentum"] = torch.zeros_like(grads)
        ahead = grads.lerp_(state["momentum"].lerp_(grads, 1 - _MOMENTUM), _MOMENTUM)  # Nesterov
        for weight, direction in zip(weights, _orthogonalised(ahead), strict=True):
            weight.sub_(direction, alpha=group["lr"])


def _orthogonalised(matrices: Tensor) -> Tensor:
    a, b, c = _COEFFICIENTS
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Optimiser:
    def __init__(self, model: Predictor, settings: Settings) -> None:
        first, *later = (form.weight for form in model.encoder.mixers)
        of_muon, of_input = later * bool(settings.muon_lr), [first] * settings.learned_input
        apart = {*of_muon, *of_input}
        rest = [each for each in model.parameters() if each not in apart]
        groups: list[dict[str, Any]] = [{"params": rest}]
        groups += [{"params": of_input, "lr": _INPUT_GAIN * settings.lr}] * bool(of_input)
        decay, self.settings = settings.weight_decay, settings
        self.parts: list[torch.optim.Optimizer] = [
            torch.optim.Adam(groups, settings.lr, weight_decay=decay, fused=True)
        ]
        if of_muon:
            self.parts.append(Muon(of_muon, settings.muon_lr, decay))
        self.rates = [group["lr"] for group in self._groups()]

    def _groups(self) -> list[dict[str, Any]]:
        """Loading a state replaces them."""
        return [group for each in self.parts for group in each.param_groups]

    def start(self, stage: int, stages: int) -> None:
        """Sets the rates for an epoch or a step, which count from 1."""
        share = cosine(stage - 1, stages) if self.settings.anneal else 1.0
        share *= min(1, stage / max(1, self.settings.warmup * stages))
        for group, rate in zip(self._groups(), self.rates, strict=True):
            group["lr"] = rate * share

    def step(self) -> None:
        for each in self.parts:
            each.step()
