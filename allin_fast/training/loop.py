"""Training one model on one split."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from tqdm import tqdm

from ..data.dataset import Dataset, Split
from ..errors import InputError, as_input_error
from .capture import CapturedSteps, backpropagate
from .checkpoint import State, copied, restore, snapshot
from .graphs import GraphProblem
from .metrics import merit
from .nodes import NodeProblem
from .predictions import Predictions
from .predictor import Predictor
from .report import Curve
from .settings import Settings
from .targets import Targets


@dataclass(frozen=True)
class Fit:
    model: Predictor  # at its best epoch
    problem: NodeProblem | GraphProblem
    predictions: Predictions
    curve: Curve
    scores: State


def fit(
    dataset: Dataset,
    split: Split,
    settings: Settings,
    seed: int,
    device: torch.device,
    backend: str,
    bfloat16: bool = False,
    capture: bool = False,
    resumed: State | None = None,
    keep: Callable[[State], None] = lambda state: None,
) -> Fit:
    """Keeps the epoch that is best on validation, or the last if there is no validation.

    `keep` gets a state after each epoch, from which `resumed` goes on.
    """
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
    in_precision = cache(autocast)
    differentiate = CapturedSteps(device) if capture else backpropagate

    best: State = {"valid": None}
    curve: Curve = []
    if resumed is not None:
        restore(model, optimiser, resumed)
        best, curve, started = resumed["best"], resumed["curve"], started - resumed["seconds"]
        if isinstance(problem, NodeProblem) and resumed["guesses"]:
            problem.guess(*resumed["guesses"])
    epochs = range(len(curve) + 1, settings.epochs + 1)
    with tqdm(
        epochs, f"seed {seed}", settings.epochs, initial=len(curve), unit="epoch", mininterval=1
    ) as progress:
        for epoch in progress:
            if settings.anneal:
                optimiser.param_groups[0]["lr"] = settings.lr * cosine(epoch - 1, settings.epochs)
            model.train()
            losses = []
            for step in problem.steps(epoch):
                losses.append(differentiate(in_precision(step), model.parameters()))
                optimiser.step()
            loss, valid = _finite_mean(losses, seed, epoch), None
            if epoch % settings.eval_every == 0 or epoch == settings.epochs:
                _finite_mean([p.detach().sum() for p in model.parameters()], seed, epoch)
                model.eval()
                with torch.no_grad():
                    valid = problem.validate()
                progress.set_postfix({"loss": loss, f"valid {dataset.metric}": valid}, False)
                if best["valid"] is None or merit(dataset.metric, (valid or 0) - best["valid"]) > 0:
                    best = {"valid": valid, "epoch": epoch, "weights": copied(model.state_dict())}
            curve = [*curve, (epoch, loss, valid)]
            guesses = problem.guesses if isinstance(problem, NodeProblem) else None
            state = {"best": best, "curve": curve, "seconds": time.perf_counter() - started}
            state["guesses"] = [each.clone() for each in guesses or ()]
            keep(snapshot(model, optimiser) | state)

    model.eval().load_state_dict(best["weights"])
    with torch.no_grad():
        outputs = problem.outputs()
    _finite_mean([outputs.sum()], seed, best["epoch"])
    predictions = Predictions.of(outputs, targets)
    scores = {part: predictions.score(dataset, getattr(split, part)) for part in ("valid", "test")}
    scores |= {"best_epoch": best["epoch"], "seconds": time.perf_counter() - started}
    return Fit(model, problem, predictions, curve, scores)


def cosine(done: int, total: int) -> float:
    return (1 + math.cos(math.pi * done / total)) / 2


def _finite_mean(values: list[Tensor], seed: int, epoch: int) -> float:
    mean = float(torch.stack(values).mean())
    if not math.isfinite(mean):
        raise InputError(
            f"training diverged with seed {seed} at epoch {epoch}: the loss or the weights are not "
            "finite. Try a lower --lr."
        )
    return mean
