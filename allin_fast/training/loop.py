"""Training one model with one set of settings."""

import math
import time
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from tqdm import tqdm

from allin_kernels import choices

from ..core.progress import inner_bar
from ..errors import InputError
from ..pipeline.checkpoint import State, copied, restore, snapshot
from ..pipeline.method import Curve, RunContext
from ..tasks.metrics import signed_score
from .cuda_graph import CapturedSteps, backpropagate, rehearse
from .graphs import GraphTrainer
from .nodes import NodeTrainer
from .optimiser import Optimiser
from .rows import RowTrainer

# Reading a loss waits for a GPU, and a snapshot copies every weight. So an interrupt there goes
# back this far at most, where on a CPU it goes back to the start of its epoch.
_GPU_SECONDS = 1.0

AnyTrainer = NodeTrainer | RowTrainer | GraphTrainer


class Execution(NamedTuple):
    bfloat16: bool = False
    capture: bool = False
    is_chunked: bool = False


def train(
    trainer: AnyTrainer, seed: int, execution: Execution, context: RunContext, progress: tqdm
) -> tuple[State, Curve]:
    """Returns the curve, and the `weights`, `epoch` and `valid` score that were best on it.

    Without validation labels, that is the last epoch.
    """
    device, ranks, resumed = context.hardware.device, context.ranks, context.resumed
    model, settings, metric = trainer.model, trainer.settings, trainer.dataset.labels.metric
    optimiser = Optimiser(model, settings)
    autocast = torch.autocast(device.type, torch.bfloat16, execution.bfloat16, cache_enabled=False)
    in_precision = cache(autocast)
    differentiate = CapturedSteps(device) if execution.capture else backpropagate

    def first_step(epoch: int) -> Tensor:
        return in_precision(trainer.steps(epoch)[0])()

    best: State = {"valid": None}
    curve: Curve = []
    if resumed is not None:
        restore(model, optimiser.parts, resumed)
        best, curve = resumed["best"], resumed["curve"]
        if isinstance(trainer, NodeTrainer) and resumed["guesses"]:
            trainer.set_pseudo_labels(
                *(each[trainer.partition.span] for each in resumed["guesses"])
            )
    progress.update(len(curve))
    # Ranks must keep their states at the same epochs, which their clocks would not agree on.
    interval = _GPU_SECONDS if device.type == "cuda" and ranks.world_size == 1 else 0
    kept_at, unread, weights = time.perf_counter(), dict[int, Tensor](), list(model.parameters())
    tunes, rehearsed = context.hardware.backend == "triton" and device.type == "cuda", set()
    for epoch in range(len(curve) + 1, settings.epochs + 1):
        optimiser.start(epoch, settings.epochs)
        model.train()
        # With pseudo-labels, a step runs other kernels.
        has_guesses = isinstance(trainer, NodeTrainer) and trainer.pseudo_labels is not None
        if tunes and has_guesses not in rehearsed:
            rehearsed.add(has_guesses)
            rehearse(partial(first_step, epoch), weights, device)
        losses, steps = [], trainer.steps(epoch)
        for number, step in enumerate(inner_bar(steps) if settings.sampled else steps, 1):
            if settings.sampled:  # it may have too few epochs for a schedule
                optimiser.start((epoch - 1) * len(steps) + number, settings.epochs * len(steps))
            with choices.held():
                losses.append(differentiate(in_precision(step), weights))
            ranks.sum_gradients(weights)
            optimiser.step()
        unread[epoch] = ranks.sum(torch.stack(losses).mean() if losses[1:] else losses[0])
        progress.update()
        is_late = time.perf_counter() >= context.deadline
        validates = epoch % settings.eval_every == 0 or epoch == settings.epochs or is_late
        is_due = time.perf_counter() - kept_at >= interval
        if not validates and not is_due:
            continue
        means = zip(unread, torch.stack(list(unread.values())).tolist(), strict=True)
        curve, unread = [*curve, *((e, finite(mean, seed, e), None) for e, mean in means)], {}
        if validates:
            valid = _validated(trainer, seed, epoch)
            curve = [*curve[:-1], (epoch, loss := curve[-1][1], valid)]
            progress.set_postfix({"loss": loss, f"valid {metric}": valid}, False)
            gain = signed_score(metric, (valid or 0) - (best["valid"] or 0))
            if best["valid"] is None or gain > 0:
                best = {"valid": valid, "epoch": epoch, "weights": copied(model.state_dict())}
        if is_due:
            guesses = trainer.gathered_pseudo_labels() if isinstance(trainer, NodeTrainer) else []
            state = {"best": best, "curve": curve, "guesses": guesses}
            context.keep(snapshot(model, optimiser.parts) | state)
            kept_at = time.perf_counter()
        if is_late:
            break
    return best, curve


@torch.no_grad()
def _validated(trainer: AnyTrainer, seed: int, epoch: int) -> float | None:
    finite(float(parameters_to_vector(trainer.model.parameters()).sum()), seed, epoch)
    trainer.model.eval()
    return trainer.validate() if len(trainer.split.valid) else None


def finite(value: float, seed: int, epoch: int) -> float:
    if not math.isfinite(value):
        raise InputError(
            f"training diverged with seed {seed} at epoch {epoch}: the loss or the weights are not "
            "finite. Try a lower --lr."
        )
    return value
