"""Training an encoder through a head that is solved afresh at each step.

A learned head would belong to one draw of C. Ridge regression on a sample of the labels fits any
draw, and its leave-one-out predictions are differentiable in closed form.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from tqdm import tqdm

from ..core.seeding import seeded
from ..data.collection import GraphCollection
from ..data.dataset import Dataset
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..nn.encoder import Encoder
from ..operators.operators import Operators
from ..pipeline.annealing import cosine
from ..pipeline.checkpoint import Checkpoint, restore, snapshot
from ..pipeline.encoding import pooled, prepare
from ..tasks.task import Task

_SAMPLE, _HEAD_LR = 384, 0.05
Labelled = tuple[Dataset, Tensor]  # scaled features, and the rows to learn from


class Episodes(nn.Module):
    """One dataset's head. `draw` gives the data for a seed, and may give the same each time."""

    def __init__(self, draw: Callable[[int], Labelled], number: int = 0) -> None:
        super().__init__()
        self.draw, self.number = draw, number
        self.log_penalty = nn.Parameter(torch.zeros(()))
        self.log_gain = nn.Parameter(torch.zeros(()))
        self.operators: Operators | None = None
        self.seed: int | None = None

    def forward(self, encoder: Encoder) -> Tensor:
        if self.seed != encoder.seed:
            self.seed = encoder.seed
            self.dataset, self.rows = self.draw((self.seed + self.number) % 2**32)
            self.task = Task.fit(self.dataset, self.rows)
            graph = self.dataset.graph
            self.graphs = None if graph.ptr is None else GraphCollection(graph)
            self.operators = None if self.graphs else prepare(encoder, graph)
        rows = self.rows[torch.randperm(len(self.rows))[:_SAMPLE]]
        operators = prepare(encoder, self.graphs.take(rows)) if self.graphs else self.operators
        assert operators is not None
        h = encoder(operators.x, operators)
        h = pooled(h, operators) if self.graphs else nn.functional.normalize(h[rows] - h.mean(0))
        return self._loss(h, self.dataset.labels.y[rows])

    def _loss(self, h: Tensor, y: Tensor) -> Tensor:
        task, values = self.task, self.task.as_values(y).to(h.device)
        mean = values.nanmean(0).nan_to_num(0)
        deviations, h = (values - mean).nan_to_num(0), h - h.mean(0)
        kernel = h @ h.T / (h.square().sum(1).mean() + 1e-12) + 1  # the 1 is an intercept
        penalty = (self.log_penalty.exp() + 1e-2) * torch.eye(len(h), device=h.device)
        inverse = torch.linalg.inv(kernel + penalty)
        left_out = deviations - inverse @ deviations / inverse.diagonal()[:, None]
        outputs = left_out * self.log_gain.exp()
        if task.name == "classes":
            outputs = 5 * outputs + (mean + 1e-3).log()
        elif task.name == "binary":
            outputs = outputs / (mean * (1 - mean) + 1e-2) + mean.logit(1e-3)
        return replace(task, metric="rmse").loss(outputs, task.encode(y).to(h.device))


def train_encoder(
    encoder: Encoder,
    sources: Sequence[Callable[[int], Labelled]],
    steps: int,
    lr: float,
    redraw_every: int | None,
    checkpoint: Checkpoint | None = None,
    ranks: Ranks = ALONE,
) -> None:
    """Steps visit the sources in turn, one on each rank. The encoder ends with its first C."""
    heads = nn.ModuleList(Episodes(draw, number) for number, draw in enumerate(sources))
    whole, seed = nn.ModuleList([encoder, heads]).to(encoder.projection_seed.device), encoder.seed
    optimiser = torch.optim.Adam([{"params": part.parameters()} for part in whole])
    done = 0
    if checkpoint is not None and checkpoint.state:
        restore(whole, [optimiser], checkpoint.state)
        done = checkpoint.state["steps"]
    losses: dict[int, float] = {}
    encoder.train()
    style = {"unit": "step", "mininterval": 1, "disable": not ranks.is_main}
    progress = tqdm(range(done, steps), "encoder", steps, initial=done, **style)
    with torch.enable_grad(), progress:
        for step in progress:
            if redraw_every and step % redraw_every == 0:
                encoder.redraw(None)
            for group, rate in zip(optimiser.param_groups, (lr, _HEAD_LR), strict=True):
                group["lr"] = rate * cosine(step, steps)
            optimiser.zero_grad()
            source = (step * ranks.world_size + ranks.rank) % len(sources)
            with _own_draws(ranks, encoder.projection_seed.device):
                loss = heads[source](encoder)
            (loss / ranks.world_size).backward()
            ranks.sum_gradients(whole.parameters())
            if not math.isfinite(nn.utils.clip_grad_norm_(encoder.parameters(), 1.0)):
                raise InputError(f"training diverged at step {step}. Try a lower --lr.")
            optimiser.step()
            if checkpoint is not None:
                checkpoint.keep(
                    snapshot(whole, [optimiser]) | {"steps": step + 1}, step + 1 == steps
                )
            losses[source] = loss.item()
            progress.set_postfix(loss=sum(losses.values()) / len(losses), refresh=False)
    encoder.eval().redraw(seed)


@contextmanager
def _own_draws(ranks: Ranks, device: torch.device) -> Iterator[None]:
    """Ranks draw different samples, while their generators stay in step for C and checkpoints."""
    if ranks.world_size == 1:
        yield
        return
    with seeded(int(torch.randint(2**31, ())) + ranks.rank, device):
        yield
