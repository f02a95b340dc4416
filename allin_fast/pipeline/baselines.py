"""What a model must beat: a constant guess, and a linear model that never sees the edges."""

from dataclasses import replace

import torch
from torch import Tensor

from ..core.tensors import dense, sum_by
from ..data.dataset import Dataset, Split
from ..tasks.metrics import signed_score
from ..tasks.task import Task

_TRAINING_CELLS, _BLOCK_ROWS = 10**7, 4096
_PENALTIES = 1.0, 10.0, 0.1  # in units of one row's loss, for rows of unit length


def majority(dataset: Dataset, train: Tensor, rows: Tensor, task: Task) -> float | None:
    outputs = torch.zeros(len(rows), task.width)
    if task.name == "classes":
        outputs += task.encode(dataset.y[train]).bincount().log()
    return task.predictions(outputs).score_as(dataset, rows)


def features_only(dataset: Dataset, split: Split, rows: Tensor, task: Task) -> float | None:
    """Logistic or ridge regression on a sample of the training rows. For links, the cosine."""
    assert dataset.x is not None
    x, partition = dataset.x, dataset.partition
    if dataset.ptr is not None:
        sizes = dataset.ptr.diff()
        x = sum_by(torch.repeat_interleave(sizes), dense(x), len(sizes)) / sizes[:, None].clamp(
            min=1
        )

    def take(chosen: Tensor) -> Tensor:
        return dense(x.index_select(0, chosen))

    if dataset.pairs is not None:
        blocks = dataset.pairs[:, rows].split(_BLOCK_ROWS, 1)
        cosines = torch.cat([torch.cosine_similarity(take(u), take(v)) for u, v in blocks])
        return task.predictions(cosines[:, None]).score_as(dataset, rows)

    order = torch.randperm(len(split.train), generator=torch.Generator().manual_seed(0))
    train = split.train[order[: _TRAINING_CELLS // max(x.shape[1], task.width, 200)]]
    features, encoded = partition.picked(x, train), task.encode(dataset.y[train])
    mean = features.mean(0)
    gain = 1 / (features - mean).square().sum(1).mean().sqrt().clamp(min=1e-6)
    features = (features - mean) * gain

    def score(model: tuple[Tensor, Tensor], chosen: Tensor) -> float | None:
        places, own = partition.among(chosen)
        blocks = [(take(block) - mean) * gain @ model[0] for block in own.split(_BLOCK_ROWS)]
        outputs, places = map(
            partition.ranks.all_gather, (torch.cat(blocks).add_(model[1]), places)
        )
        return task.predictions(outputs).score_as(dataset, chosen[places])

    models = partition.ranks.broadcast_result(
        lambda: [_linear(features, encoded, task, p) for p in _PENALTIES]
    )
    best = max(
        models, key=lambda model: signed_score(dataset.metric, score(model, split.valid) or 0)
    )
    return score(best, rows)


@torch.enable_grad()
def _linear(x: Tensor, encoded: Tensor, task: Task, penalty: float) -> tuple[Tensor, Tensor]:
    weight = torch.zeros(x.shape[1], task.width, requires_grad=True)
    bias = torch.zeros(task.width, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = replace(task, metric="rmse").loss(x @ weight + bias, encoded)
        value = value + penalty * weight.square().sum() / 2 / len(x)
        value.backward()
        return value

    optimiser.step(loss)
    return weight.detach(), bias.detach()
