"""Every head for one split, the stack that joins them, and the trees that correct it."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...core import memmap
from ...core.progress import progress
from ...core.storage import Tensors, section
from ...data.dataset import Split
from ...distributed.partition import RowPartition
from ...tasks.task import Task
from .forest import Forest, fit_forest, suits_forest
from .ridge import BLOCK_ROWS, LEFT_OUT_ROWS, Head, Problem, fit_head
from .stack import Stack, are_few
from .trees import Inputs, Trees

LABELS = "labels"  # the group that only a graph with known labels has
# Validation holds out more rows than training does where outputs are few: a class may be rare.
_VALID_ROWS, _FEW_OUTPUTS = 20_000, 8
_SCREENED_ROWS = 4 * LEFT_OUT_ROWS  # with more labels, heads must first win on a sample
_LEAST_VARIANCE = 0.05  # of the labels. Below it a sample holds too few of the rare ones
_PREDICTED_ROWS = {"cpu": BLOCK_ROWS, "cuda": 2**17}

# Each head's kind and groups. A kind is "linear", "covariance", "kernel", "coarse" (a kernel on
# fewer landmarks), "forest", or a number i: its group's i-th block of columns is the prediction.
Plan = list[tuple[str, list[str]]]


@dataclass(frozen=True)
class Heads:
    plan: Plan
    heads: list[Head | Forest]
    weights: Tensor  # [2, heads]: the stack with labels as a group, and without
    biases: Tensor  # [2, outputs]
    offsets: Tensor  # [2, outputs], for deciding among classes
    trees: Trees | None = None  # for the first stack
    mixing: Tensor | None = None  # [2, outputs, outputs], for the heads' sum. From format 5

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
        tree_inputs: Inputs | None = None,
        landmarks: int = 1024,
        is_screening: bool = False,
    ) -> "Heads":
        """Held-out rows are the validation rows, and training rows left out one at a time."""
        generator = torch.Generator().manual_seed(seed)
        train, valid = (rows[torch.randperm(len(rows), generator=generator)] for rows in split[:2])
        partition, device = partition or RowPartition(0, len(y)), _device_of(groups)
        values = task.as_values(y[train])
        mean = values.nanmean(0).nan_to_num(0)
        centred = (values - mean).nan_to_num(0)
        if len(train) > _SCREENED_ROWS and centred.square().mean(0).sum() > _LEAST_VARIANCE:
            sample = split._replace(train=train[:LEFT_OUT_ROWS])
            how = task, seed, backend, partition, None, landmarks
            winners = Heads.fit(groups, plan, y, sample, *how, True).plan or plan
            plan = partition.ranks.broadcast_result(lambda: winners)
        if task.name == "classes":
            valid = valid[torch.isin(y[valid], torch.tensor(task.classes))]
        own = min(len(train), LEFT_OUT_ROWS)
        most = _VALID_ROWS if task.width <= _FEW_OUTPUTS else LEFT_OUT_ROWS
        rows = torch.cat([train[:own], valid[:most]])
        if are_few(len(rows), task):  # too few to learn what a neighbour's label means
            plan = [(kind, names) for kind, names in plan if kind.isdigit() or LABELS not in names]
        encoded, deviations = task.encode(y[rows]), (task.as_values(y[rows]) - mean).nan_to_num(0)
        prior = task.prior(mean).clamp(min=-30)  # a sample may lack a class
        on_device = train.to(device), centred.to(device), deviations.to(device)
        problem = Problem(*on_device, own, partition, backend, landmarks)
        held = {name: partition.picked(group, rows) for name, group in groups.items()}
        fitted = [_fit(*each, groups, held, problem) for each in progress(plan, "heads", "head")]
        if tree_inputs and suits_forest(problem):
            plan = [*plan, ("forest", [name for name, _ in tree_inputs])]
            fitted.append(fit_forest(tree_inputs, held, problem, seed))

        # Ridge predicts a change of probability, and a rare task's logit moves further for it.
        slopes = 1 / (mean * (1 - mean) + 1e-3) if task.name == "binary" else torch.ones_like(mean)
        heads = [head.to("cpu").scaled(slopes) for head, _ in fitted]
        predictions = torch.stack([each.cpu() for _, each in fitted]) * slopes
        uses_labels = torch.tensor([LABELS in names for _, names in plan], dtype=torch.bool)
        about = deviations, encoded, prior, task, not is_screening
        first = second = Stack.fit(predictions, *about)
        if uses_labels.any():
            second = Stack.fit(predictions[~uses_labels], *about)
            weights = torch.zeros(len(plan)).masked_scatter_(~uses_labels, second.weights)
            second = second._replace(weights=weights)
        outputs = first.outputs(torch.tensordot(first.weights, predictions, 1))
        trees = Trees.fit(tree_inputs, held, outputs, encoded, own, task) if tree_inputs else None
        return Heads._of(plan, heads, [first, second], trees)

    @staticmethod
    def _of(
        plan: Plan, heads: list[Head | Forest], stacks: list[Stack], trees: Trees | None
    ) -> "Heads":
        """Without the heads that neither stack uses."""
        weights, biases, offsets = map(torch.stack, zip(*(s[:3] for s in stacks), strict=True))
        mixing = None
        if any(each.mixing is not None for each in stacks):
            identity = torch.eye(biases.shape[1])
            mixing = torch.stack([identity if s.mixing is None else s.mixing for s in stacks])
        used = weights.any(0).nonzero()[:, 0].tolist()
        plan, heads = [plan[i] for i in used], [heads[i] for i in used]
        return Heads(plan, heads, weights[:, used], biases, offsets, trees, mixing)

    def __call__(self, groups: Tensors, backend: str) -> tuple[Tensor, Tensor]:
        """Logits or z-scores for every row, and the offsets to decide with."""
        device, rows = _device_of(groups), len(next(iter(groups.values())))
        stack, trees = self._stack_for(groups), self._trees_for(groups)
        heads, outputs = self._weighted(stack, device), stack.bias.new_zeros(rows, len(stack.bias))
        spans = memmap.spans(rows, 1, _PREDICTED_ROWS.get(device.type, BLOCK_ROWS))
        for span in progress(spans, "predicting", "block"):
            block = {name: group[span] for name, group in groups.items()}
            for names, head, weight in heads:
                outputs[span] += weight * head([block[name] for name in names], backend)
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
            own = [groups[name] for name in names]
            parts = head.slopes(own, directions, backend).split([g.shape[1] for g in own], 1)
            for name, part in zip(names, parts, strict=True):
                slopes[name] += weight * part
        return slopes

    def _weighted(
        self, stack: Stack, device: torch.device
    ) -> list[tuple[list[str], Head | Forest, float]]:
        each = zip(self.plan, self.heads, stack.weights.tolist(), strict=True)
        return [(names, head.to(device), weight) for (_, names), head, weight in each if weight]

    def _stack_for(self, groups: Tensors) -> Stack:
        """With what acts on the rows moved to their device."""
        i, device = int(LABELS not in groups), _device_of(groups)
        mixing = None if self.mixing is None else self.mixing[i].to(device)
        return Stack(self.weights[i], self.biases[i].to(device), self.offsets[i], mixing)

    def _trees_for(self, groups: Tensors) -> Trees | None:
        is_served = self.trees is not None and all(name in groups for name, _ in self.trees.inputs)
        return self.trees if is_served else None

    def stored(self) -> tuple[dict[str, Any], Tensors]:
        tensors = {"weights": self.weights, "biases": self.biases, "offsets": self.offsets}
        for i, head in enumerate(self.heads):
            tensors |= {f"{i}.{name}": value for name, value in head.stored().items()}
        if self.mixing is not None:
            tensors["mixing"] = self.mixing
        if self.trees is None:
            return {"plan": self.plan}, tensors
        return {"plan": self.plan, "trees": self.trees.inputs}, tensors | {"trees": self.trees.text}

    @staticmethod
    def restored(header: dict[str, Any], tensors: Tensors) -> "Heads":
        heads = [
            (Forest if kind == "forest" else Head)(**section(tensors, str(i)))
            for i, (kind, _) in enumerate(header["plan"])
        ]
        trees = Trees(header["trees"], tensors["trees"]) if "trees" in header else None
        stacks = tensors["weights"], tensors["biases"], tensors["offsets"]
        return Heads(header["plan"], heads, *stacks, trees, tensors.get("mixing"))


def _device_of(groups: Tensors) -> torch.device:
    return next(iter(groups.values())).device


def _fit(
    kind: str, names: list[str], groups: Tensors, held: Tensors, problem: Problem
) -> tuple[Head | Forest, Tensor]:
    if not kind.isdigit():
        return fit_head(kind, names, groups, held, problem)
    rows, width = held[names[0]], problem.targets.shape[1]
    columns = slice(int(kind) * width, (int(kind) + 1) * width)
    identity = torch.eye(rows.shape[1], device=rows.device)
    return Head.of_weight(identity[:, columns]), rows[:, columns]
