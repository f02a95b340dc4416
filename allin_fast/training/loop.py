"""Training one model on one split."""

import math
import time
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from tqdm import tqdm

from ..core.progress import is_silent
from ..data.dataset import Dataset, Split
from ..errors import InputError, as_input_error
from ..pipeline.annealing import cosine
from ..pipeline.checkpoint import State, copied, restore, snapshot
from ..pipeline.method import RunContext
from ..pipeline.report import Curve
from ..tasks.metrics import signed_score
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from .cuda_graph import CapturedSteps, backpropagate
from .graphs import GraphTrainer
from .nodes import NodeTrainer
from .predictor import Predictor
from .settings import Settings

# Reading a loss waits for a GPU, and a snapshot copies every weight. So an interrupt there goes
# back this far at most, where on a CPU it goes back to the start of its epoch.
_GPU_SECONDS = 1.0


class Execution(NamedTuple):
    bfloat16: bool = False
    capture: bool = False
    is_chunked: bool = False


@dataclass(frozen=True)
class Fit:
    trainer: NodeTrainer | GraphTrainer  # with its model at the best epoch
    predictions: Predictions  # of no rows, except on the main rank
    curve: Curve
    best_epoch: int
    seconds: float


def fit(
    dataset: Dataset,
    split: Split,
    settings: Settings,
    seed: int,
    execution: Execution,
    context: RunContext,
) -> Fit:
    """Keeps the epoch that is best on validation, or the last if there is no validation."""
    started = time.perf_counter()
    device, backend = context.hardware.device, context.hardware.backend
    ranks, resumed = context.ranks, context.resumed
    bfloat16, capture, is_chunked = execution
    torch.manual_seed(seed)
    task, pools = Task.fit(dataset, split.train), dataset.ptr is not None
    with as_input_error():
        model = Predictor(settings, task.width, pools, seed, backend).to(device)
        about = model, dataset, split, task, settings
        trainer = GraphTrainer(*about, ranks) if pools else NodeTrainer(*about, is_chunked)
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
        if isinstance(trainer, NodeTrainer) and resumed["guesses"]:
            trainer.set_pseudo_labels(
                *(each[trainer.partition.span] for each in resumed["guesses"])
            )
    # Ranks must keep their states at the same epochs, which their clocks would not agree on.
    interval = _GPU_SECONDS if device.type == "cuda" and ranks.world_size == 1 else 0
    kept_at, unread = time.perf_counter(), dict[int, Tensor]()
    epochs = range(len(curve) + 1, settings.epochs + 1)
    style = {"unit": "epoch", "mininterval": 1, "disable": is_silent()}
    with tqdm(epochs, f"seed {seed}", settings.epochs, initial=len(curve), **style) as progress:
        for epoch in progress:
            if settings.anneal:
                optimiser.param_groups[0]["lr"] = settings.lr * cosine(epoch - 1, settings.epochs)
            model.train()
            losses = []
            for step in trainer.steps(epoch):
                losses.append(differentiate(in_precision(step), model.parameters()))
                ranks.sum_gradients(model.parameters())
                optimiser.step()
            unread[epoch] = ranks.sum(torch.stack(losses).mean() if losses[1:] else losses[0])
            validates = epoch % settings.eval_every == 0 or epoch == settings.epochs
            is_due = time.perf_counter() - kept_at >= interval
            if not validates and not is_due:
                continue
            means = zip(unread, torch.stack(list(unread.values())).tolist(), strict=True)
            curve, unread = [*curve, *((e, _finite(mean, seed, e), None) for e, mean in means)], {}
            if validates:
                valid = _validated(trainer, seed, epoch)
                curve = [*curve[:-1], (epoch, loss := curve[-1][1], valid)]
                progress.set_postfix({"loss": loss, f"valid {dataset.metric}": valid}, False)
                gain = signed_score(dataset.metric, (valid or 0) - (best["valid"] or 0))
                if best["valid"] is None or gain > 0:
                    best = {"valid": valid, "epoch": epoch, "weights": copied(model.state_dict())}
            if is_due:
                guesses = (
                    trainer.gathered_pseudo_labels() if isinstance(trainer, NodeTrainer) else []
                )
                state = {"best": best, "curve": curve, "seconds": time.perf_counter() - started}
                context.keep(snapshot(model, optimiser) | state | {"guesses": guesses})
                kept_at = time.perf_counter()

    model.eval().load_state_dict(best["weights"])
    with torch.no_grad():
        outputs = trainer.outputs()
    _finite(float(outputs.sum()), seed, best["epoch"])
    seconds = time.perf_counter() - started
    return Fit(trainer, task.predictions(outputs), curve, best["epoch"], seconds)


@torch.no_grad()
def _validated(trainer: NodeTrainer | GraphTrainer, seed: int, epoch: int) -> float | None:
    _finite(float(parameters_to_vector(trainer.model.parameters()).sum()), seed, epoch)
    trainer.model.eval()
    return trainer.validate()


def _finite(value: float, seed: int, epoch: int) -> float:
    if not math.isfinite(value):
        raise InputError(
            f"training diverged with seed {seed} at epoch {epoch}: the loss or the weights are not "
            "finite. Try a lower --lr."
        )
    return value
