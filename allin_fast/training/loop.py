"""Training one model on one split."""

import copy
import math
import time
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from tqdm import tqdm

from ..data.dataset import Dataset, Split
from ..errors import InputError, as_input_error
from .capture import CapturedSteps, backpropagate
from .graphs import GraphProblem
from .metrics import merit, score
from .nodes import NodeProblem
from .predictor import Predictor
from .settings import Settings
from .targets import Targets


@dataclass(frozen=True)
class Fit:
    model: Predictor  # at its best epoch
    projections: dict[str, Tensor]  # the C that it was trained with
    targets: Targets
    split: Split
    predictions: Tensor  # [rows, tasks]
    valid: float | None
    test: float | None
    best_epoch: int
    seconds: float


def fit(
    dataset: Dataset,
    split: Split,
    settings: Settings,
    seed: int,
    device: torch.device,
    backend: str,
    bfloat16: bool = False,
    capture: bool = False,
) -> Fit:
    """Keeps the epoch that is best on validation, or the last if there is no validation."""
    started = time.perf_counter()
    torch.manual_seed(seed)
    targets, pools = Targets.fit(dataset, split.train), dataset.ptr is not None
    with as_input_error():
        model = Predictor(settings, targets.width, pools, seed, backend).to(device)
        problem = (GraphProblem if pools else NodeProblem)(model, dataset, split, targets, settings)
    optimiser = torch.optim.Adam(
        model.parameters(), settings.lr, weight_decay=settings.weight_decay, fused=True
    )
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=bfloat16, cache_enabled=False)
    in_precision, differentiate = (
        cache(autocast),
        CapturedSteps(device) if capture else backpropagate,
    )

    best_merit, best_epoch, best_state = -math.inf, 0, {}
    progress = tqdm(range(1, settings.epochs + 1), f"seed {seed}", unit="epoch", mininterval=1)
    with progress:
        for epoch in progress:
            if settings.anneal:
                remaining = (1 + math.cos(math.pi * (epoch - 1) / settings.epochs)) / 2
                optimiser.param_groups[0]["lr"] = settings.lr * remaining
            model.train()
            losses = []
            for step in problem.steps(epoch):
                losses.append(differentiate(in_precision(step), model.parameters()))
                optimiser.step()
            if epoch % settings.eval_every and epoch < settings.epochs:
                _finite_mean(losses, seed, epoch)
                continue
            _finite_mean([p.detach().sum() for p in model.parameters()], seed, epoch)
            mean_loss = _finite_mean(losses, seed, epoch)

            model.eval()
            with torch.no_grad():
                valid = problem.validate()
            progress.set_postfix(
                {"loss": mean_loss, f"valid {dataset.metric}": valid}, refresh=False
            )
            if valid is None or merit(dataset.metric, valid) > best_merit:
                best_merit = -math.inf if valid is None else merit(dataset.metric, valid)
                best_epoch, best_state = epoch, copy.deepcopy(model.state_dict())

    model.load_state_dict(best_state)
    with torch.no_grad():
        outputs = problem.outputs()
    _finite_mean([outputs.sum()], seed, best_epoch)
    predictions, operators = targets.decode(outputs), problem.operators
    projections = {
        "projection": operators.projection,
        "edge_projection": operators._edge_projection,
    }
    return Fit(
        model=model,
        projections={name: c for name, c in projections.items() if c is not None},
        targets=targets,
        split=split,
        predictions=predictions,
        valid=score(dataset, split.valid, predictions[split.valid]),
        test=score(dataset, split.test, predictions[split.test]),
        best_epoch=best_epoch,
        seconds=time.perf_counter() - started,
    )


def _finite_mean(values: list[Tensor], seed: int, epoch: int) -> float:
    mean = float(torch.stack(values).mean())
    if not math.isfinite(mean):
        raise InputError(
            f"training diverged with seed {seed} at epoch {epoch}: the loss or the weights are not "
            "finite. Try a lower --lr."
        )
    return mean
