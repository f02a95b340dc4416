"""Every head for one split, the stack that joins them, and the trees that correct it."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core import memmap
from ...core.progress import progress
from ...core.storage import Stored, Tensors, prefixed, section
from ...data.labels import Split
from ...distributed.partition import RowPartition
from ...tasks.task import Task
from .head import KINDS, LABELS, Candidate, Head, Problem, joined
from .regression import BLOCK_ROWS, LEFT_OUT_ROWS
from .stack import Stack, are_few
from .trees import Inputs, Trees

# Validation holds out more rows than training does where outputs are few: a class may be rare.
_VALID_ROWS, _FEW_OUTPUTS = 20_000, 8
_SCREENED_ROWS = 4 * LEFT_OUT_ROWS  # with more labels, heads must first win on a sample
_LEAST_VARIANCE = 0.05  # of the labels. Below it a sample holds too few of the rare ones
_PREDICTED_ROWS = {"cpu": BLOCK_ROWS, "cuda": 2**17}


class Plan(NamedTuple):
    candidates: list[Candidate]
    landmarks: int
    tree_inputs: Inputs | None = None  # without them, no boosted trees correct the stack


class Supervision(NamedTuple):
    y: Tensor  # for the rows of all the ranks
    split: Split
    task: Task
    partition: RowPartition  # the rows that this rank's groups have
    seed: int


@dataclass(frozen=True)
class Heads:
    groups: list[list[str]]  # the names of those that each head reads
    heads: list[Head]
    weights: Tensor  # [2, heads]: the stack with labels as a group, and without
    biases: Tensor  # [2, outputs]
    offsets: Tensor  # [2, outputs], for deciding among classes
    trees: Trees | None = None  # for the first stack
    mixing: Tensor | None = None  # [2, outputs, outputs], for the heads' sum

    @staticmethod
    def fit(groups: Tensors, plan: Plan, supervision: Supervision, backend: str) -> "Heads":
        """Without the heads that neither stack uses."""
        chosen, stacks, trees = _fit(groups, plan, supervision, backend, refines=True)
        weights, biases, offsets = map(torch.stack, zip(*(s[:3] for s in stacks), strict=True))
        mixing = None
        if any(each.mixing is not None for each in stacks):
            identity = torch.eye(biases.shape[1])
            mixing = torch.stack([identity if s.mixing is None else s.mixing for s in stacks])
        used = weights.any(0).nonzero()[:, 0].tolist()
        names, heads = [chosen[i][0].groups for i in used], [chosen[i][1] for i in used]
        return Heads(names, heads, weights[:, used], biases, offsets, trees, mixing)

    def __call__(self, groups: Tensors, backend: str) -> tuple[Tensor, Tensor]:
        """Logits or z-scores for every row, and the offsets to decide with."""
        device, rows = _device_of(groups), len(next(iter(groups.values())))
        stack, trees = self._stack_for(groups), self._trees_for(groups)
        heads, outputs = self._weighted(stack, device), stack.bias.new_zeros(rows, len(stack.bias))
        spans = memmap.spans(rows, 1, _PREDICTED_ROWS.get(device.type, BLOCK_ROWS))
        for span in progress(spans, "predicting", "block"):
            block = {name: group[span] for name, group in groups.items()}
            for names, head, weight in heads:
                outputs[span] += weight * head(joined(block, names), backend)
            outputs[span] = stack.outputs(outputs[span])
            if trees is not None:
                outputs[span] += trees(block, outputs[span])
        return outputs, stack.offsets

    def slopes(self, groups: Tensors, directions: Tensor, backend: str) -> Tensors:
        """For a few rows and each group, the mean gradient of (outputs · directions) on the way
        from a typical node, whose groups are 0."""
        slopes = {name: torch.zeros_like(group) for name, group in groups.items()}
        if (trees := self._trees_for(groups)) is not None:
            outputs = replace(self, trees=None)(groups, backend)[0]
            *of_inputs, of_outputs = trees.slopes(groups, outputs, directions)
            directions = directions + of_outputs
            for (name, width), each in zip(trees.inputs, of_inputs, strict=True):
                slopes[name][:, :width] += each
        if (stack := self._stack_for(groups)).mixing is not None:
            directions = directions @ stack.mixing.T
        for names, head, weight in self._weighted(stack, _device_of(groups)):
            widths = [groups[name].shape[1] for name in names]
            parts = head.slopes(joined(groups, names), directions, backend).split(widths, 1)
            for name, part in zip(names, parts, strict=True):
                slopes[name] += weight * part
        return slopes

    def _weighted(self, stack: Stack, device: torch.device) -> list[tuple[list[str], Head, float]]:
        each = zip(self.groups, self.heads, stack.weights.tolist(), strict=True)
        return [(names, head.to(device), weight) for names, head, weight in each if weight]

    def _stack_for(self, groups: Tensors) -> Stack:
        """With what acts on the rows moved to their device."""
        i, device = int(LABELS not in groups), _device_of(groups)
        mixing = None if self.mixing is None else self.mixing[i].to(device)
        return Stack(self.weights[i], self.biases[i].to(device), self.offsets[i], mixing)

    def _trees_for(self, groups: Tensors) -> Trees | None:
        is_served = self.trees is not None and all(name in groups for name, _ in self.trees.inputs)
        return self.trees if is_served else None

    def stored(self) -> Stored:
        tensors = {"weights": self.weights, "biases": self.biases, "offsets": self.offsets}
        for i, head in enumerate(self.heads):
            tensors |= prefixed(str(i), vars(head))
        if self.mixing is not None:
            tensors["mixing"] = self.mixing
        if self.trees is not None:
            tensors["trees"] = self.trees.text
        plan = [(head.kind, names) for head, names in zip(self.heads, self.groups, strict=True)]
        return {"plan": plan, "trees": self.trees and self.trees.inputs}, tensors

    @staticmethod
    def restored(header: dict[str, Any], tensors: Tensors) -> "Heads":
        plan = header["plan"]
        heads = [KINDS[kind](**section(tensors, str(i))) for i, (kind, _) in enumerate(plan)]
        trees = Trees(header["trees"], tensors["trees"]) if header["trees"] else None
        stacks = tensors["weights"], tensors["biases"], tensors["offsets"]
        return Heads([names for _, names in plan], heads, *stacks, trees, tensors.get("mixing"))


def _device_of(groups: Tensors) -> torch.device:
    return next(iter(groups.values())).device


def _fit(
    groups: Tensors, plan: Plan, supervision: Supervision, backend: str, refines: bool
) -> tuple[list[tuple[Candidate, Head]], list[Stack], Trees | None]:
    """The heads that suit the problem, the stacks with and without labels, and the trees."""
    (y, split, task, partition, seed), candidates = supervision, plan.candidates
    generator, device = torch.Generator().manual_seed(seed), _device_of(groups)
    train, valid = (rows[torch.randperm(len(rows), generator=generator)] for rows in split[:2])
    values = task.as_values(y[train])
    mean = values.nanmean(0).nan_to_num(0)
    centred = (values - mean).nan_to_num(0)
    if len(train) > _SCREENED_ROWS and centred.square().mean(0).sum() > _LEAST_VARIANCE:
        sample = supervision._replace(split=split._replace(train=train[:LEFT_OUT_ROWS]))
        tried, stacks, _ = _fit(groups, plan._replace(tree_inputs=None), sample, backend, False)
        winners = [each for i, (each, _) in enumerate(tried) if any(s.weights[i] for s in stacks)]
        candidates = partition.ranks.broadcast_result(lambda: winners) or candidates
    if task.name == "classes":
        valid = valid[torch.isin(y[valid], torch.tensor(task.classes))]
    left_out = min(len(train), LEFT_OUT_ROWS)
    most = _VALID_ROWS if task.width <= _FEW_OUTPUTS else LEFT_OUT_ROWS
    rows = torch.cat([train[:left_out], valid[:most]])
    if are_few(len(rows), task):  # too few to learn what a neighbour's label means
        candidates = [c for c in candidates if c.head.takes_few_labels or LABELS not in c.groups]
    encoded, deviations = task.encode(y[rows]), (task.as_values(y[rows]) - mean).nan_to_num(0)
    held = {name: partition.picked(group, rows) for name, group in groups.items()}
    on_device = train.to(device), centred.to(device), deviations.to(device)
    problem = Problem(groups, held, *on_device, left_out, partition, backend, plan.landmarks, seed)
    fitted = [
        (each, *found)
        for each in progress(candidates, "heads", "head")
        if (found := each.head.fit(each.groups, problem, **each.options))
    ]

    # Ridge predicts a change of probability, and a rare task's logit moves further for it.
    slopes = 1 / (mean * (1 - mean) + 1e-3) if task.name == "binary" else torch.ones_like(mean)
    predictions = torch.stack([each.cpu() for *_, each in fitted]) * slopes
    uses_labels = torch.tensor([LABELS in each.groups for each, *_ in fitted], dtype=torch.bool)
    prior = task.prior(mean).clamp(min=-30)  # a sample may lack a class
    about = deviations, encoded, prior, task, refines
    first = second = Stack.fit(predictions, *about)
    if uses_labels.any():
        second = Stack.fit(predictions[~uses_labels], *about)
        weights = torch.zeros(len(fitted)).masked_scatter_(~uses_labels, second.weights)
        second = second._replace(weights=weights)
    outputs, trees = first.outputs(torch.tensordot(first.weights, predictions, 1)), None
    if plan.tree_inputs:
        trees = Trees.fit(plan.tree_inputs, held, outputs, encoded, left_out, task)
    heads = [(each, head.to("cpu").scaled(slopes)) for each, head, _ in fitted]
    return heads, [first, second], trees
