"""Every head for one split, and the stack that joins them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...core import memmap
from ...core.progress import progress
from ...core.storage import Tensors, section
from ...data.dataset import Split
from ...distributed.partition import RowPartition
from ...tasks.metrics import signed_score
from ...tasks.task import Task
from ...tasks.thresholds import decision_offsets
from .ridge import BLOCK_ROWS, Head, Problem, fit_head
from .stack import beyond_chance, fit_stack, held_out_score

LABELS = "labels"  # the group that only a graph with known labels has
_LEFT_OUT_ROWS, _VALID_ROWS = 4096, 20_000  # at most so many are held out

Plan = list[tuple[str, list[str]]]  # each head's kind, "linear" or "kernel", and its groups


@dataclass(frozen=True)
class Heads:
    plan: Plan
    heads: list[Head]
    weights: Tensor  # [2, heads]: the stack with labels as a group, and without
    biases: Tensor  # [2, outputs]
    offsets: Tensor  # [2, outputs], for deciding among classes

    @staticmethod
    def fit(
        groups: Tensors,
        plan: Plan,
        y: Tensor,
        split: Split,
        task: Task,
        seed: int,
        backend: str,
        partition: RowPartition | None = None,
    ) -> "Heads":
        """Held-out rows are the validation rows, and training rows left out one at a time."""
        generator = torch.Generator().manual_seed(seed)
        train, valid = (rows[torch.randperm(len(rows), generator=generator)] for rows in split[:2])
        if task.name == "classes":
            valid = valid[torch.isin(y[valid], torch.tensor(task.classes))]
        own = min(len(train), _LEFT_OUT_ROWS)
        held = torch.cat([train[:own], valid[:_VALID_ROWS]])
        encoded = task.encode(y[held])
        values, held_values = (task.as_values(y[rows]) for rows in (train, held))
        mean = values.nanmean(0).nan_to_num(0)
        centred, held_centred = ((each - mean).nan_to_num(0) for each in (values, held_values))
        problem = Problem(
            train, centred, held, held_centred, own, partition or RowPartition(0, len(y)), backend
        )
        fitted = [
            fit_head([groups[v] for v in names], kind == "kernel", problem)
            for kind, names in progress(plan, "heads", "head")
        ]
        predictions = torch.stack([each[1] for each in fitted])

        prior = task.prior(mean)
        # Ridge predicts a change of probability, and a rare task's logit moves further for it.
        slopes = 1 / (mean * (1 - mean) + 1e-3) if task.name == "binary" else torch.ones_like(mean)
        heads = [h._replace(weight=h.weight * slopes, bias=h.bias * slopes) for h, _ in fitted]
        uses_labels = torch.tensor([LABELS in names for _, names in plan])
        masks = [torch.ones_like(uses_labels), ~uses_labels][: 1 + bool(uses_labels.any())]
        masks = [beyond_chance(predictions, problem.held_targets, mask) for mask in masks]
        stacks = [_best_stack(predictions * slopes, mask, encoded, prior, task) for mask in masks]
        weights, biases, offsets = map(torch.stack, zip(stacks[0], stacks[-1], strict=True))
        used = weights.any(0).nonzero()[:, 0].tolist()
        return Heads(
            [plan[i] for i in used], [heads[i] for i in used], weights[:, used], biases, offsets
        )

    def __call__(self, groups: Tensors, backend: str) -> tuple[Tensor, Tensor]:
        """Logits or z-scores for every row, and the offsets to decide with."""
        stack, rows = int(LABELS not in groups), len(next(iter(groups.values())))
        outputs = self.biases[stack].repeat(rows, 1)
        for block in progress(memmap.spans(rows, 1, BLOCK_ROWS), "predicting", "block"):
            for (_, names), head, weight in zip(
                self.plan, self.heads, self.weights[stack], strict=True
            ):
                if weight:
                    outputs[block] += weight * head(
                        [groups[name][block] for name in names], backend
                    )
        return outputs, self.offsets[stack]

    def slopes(self, groups: Tensors, directions: Tensor, backend: str) -> Tensors:
        """For a few rows, the gradient of (outputs · directions) for each group."""
        slopes = {name: torch.zeros_like(group) for name, group in groups.items()}
        weights = self.weights[int(LABELS not in groups)]
        for (_, names), head, weight in zip(self.plan, self.heads, weights, strict=True):
            if weight:
                joined = head.slopes(torch.cat([groups[v] for v in names], 1), directions, backend)
                widths = [groups[name].shape[1] for name in names]
                for name, part in zip(names, joined.split(widths, 1), strict=True):
                    slopes[name] += weight * part
        return slopes

    def stored(self) -> Tensors:
        tensors = {"weights": self.weights, "biases": self.biases, "offsets": self.offsets}
        for i, head in enumerate(self.heads):
            tensors |= {f"{i}.{name}": value for name, value in head._asdict().items()}
        return tensors

    @staticmethod
    def restored(plan: list[Any], tensors: Tensors) -> "Heads":
        heads = [Head(**section(tensors, str(i))) for i in range(len(plan))]
        return Heads(plan, heads, tensors["weights"], tensors["biases"], tensors["offsets"])


def _best_stack(
    predictions: Tensor, is_allowed: Tensor, encoded: Tensor, prior: Tensor, task: Task
) -> tuple[Tensor, Tensor, Tensor]:
    """Of all the heads, or of their better half: whichever the metric prefers."""

    def judge(outputs: Tensor) -> float:
        return signed_score(task.metric, held_out_score(outputs, encoded, task))

    scores = torch.tensor(
        [judge(each + prior * (task.name == "regression")) for each in predictions]
    )
    candidates = []
    for mask in is_allowed, is_allowed & (scores >= scores[is_allowed].median()):
        weights = torch.zeros(len(mask))
        weights[mask], bias = fit_stack(predictions[mask], encoded, prior, task)
        candidates.append((weights, bias, torch.tensordot(weights, predictions, 1) + bias))
    weights, bias, outputs = max(candidates, key=lambda each: judge(each[2]))
    if task.name != "classes":
        return weights, bias, torch.zeros_like(bias)
    return weights, bias, decision_offsets(outputs, encoded, task.metric)
