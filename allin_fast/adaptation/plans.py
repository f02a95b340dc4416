"""Which heads are tried, and on which feature groups."""

from typing import Any

from ..core.storage import Tensors
from ..tasks.task import Task
from .features.categories import CATEGORIES
from .features.extractor import RANK, GroupSettings
from .heads.covariance import LEADING, Covariance
from .heads.extra_trees import Forest
from .heads.head import LABELS, Candidate, Head
from .heads.heads import Plan
from .heads.kernel import Kernel, landmarks_for
from .heads.linear import Linear, Propagation
from .heads.trees import Inputs

_TREE_COLUMNS, _TREE_COMPONENTS = 64, 24  # of narrow features, and of those that were cut


def graph_plan(groups: Tensors, labels: int) -> Plan:
    views = [*([name] for name in groups), list(groups)]
    plan = [Candidate(head, names) for names in views for head in (Linear, Kernel)]
    return Plan(plan, landmarks_for("graph", labels))


def node_plan(groups: Tensors, task: Task, labels: int, has_trend: bool, has_trees: bool) -> Plan:
    """The heads to try, for so many training labels."""

    def candidate(head: type[Head], *names: str, **options: Any) -> Candidate:
        return Candidate(head, [name for name in names if name in groups], options)

    local = "own", "hop1", "back1", "edges", "structure", CATEGORIES
    diffused = "diffused2", "diffused4", "diffused16"
    # Classes lose nothing to half the landmarks here. Values can be exact, and then need them all.
    share = 1 if task.name == "regression" else 0.5
    plan = [candidate(Linear, name) for name in groups]
    plan += [candidate(Linear, *local, LABELS, "hop2")]
    plan += [candidate(Kernel, *local, LABELS, "diffused4"), candidate(Kernel, "own", CATEGORIES)]
    if groups["own"].shape[1] > LEADING:
        plan += [candidate(Covariance, name) for name in ("own", "hop1", *diffused)]
    plan += [candidate(Kernel, LABELS, "structure", share=share)]
    plan += [candidate(Propagation, LABELS, block=i) for i in _propagated_blocks(has_trend)]
    plan += [candidate(Kernel, *local, "hop2", share=share)]  # for a later graph with no labels
    if task.name == "regression":  # near nodes have like diffusions, so the fit varies by region
        plan += [candidate(Kernel, "own", *diffused)]
    if "encoder" in groups:
        plan += [candidate(Kernel, "encoder", share=0.5)]
    if inputs := _tree_inputs(groups) if has_trees else None:
        plan += [candidate(Forest, *dict(inputs), widths=dict(inputs))]
    return Plan(plan, landmarks_for("node", labels), inputs)


def _propagated_blocks(has_residuals: bool) -> list[int]:
    """The blocks of `label_group` that are predictions: diffused labels, and all the residuals.
    Each range has a block of labels, and then one of their residuals if there are any."""
    ranges = GroupSettings().label_steps
    labels = [i * (1 + has_residuals) for i, steps in enumerate(ranges) if steps]
    return labels + [2 * i + 1 for i in range(len(ranges)) if has_residuals]


def _tree_inputs(groups: Tensors) -> Inputs:
    width = groups["own"].shape[1]
    first = min(width, _TREE_COLUMNS if width < RANK else _TREE_COMPONENTS)
    widths = dict.fromkeys(["own", "hop1", "back1"], first)
    widths |= dict.fromkeys(["hop2", "diffused4"], min(first, max(_TREE_COMPONENTS, first) // 2))
    widths |= {
        n: groups[n].shape[1] for n in ("edges", "structure", CATEGORIES, LABELS) if n in groups
    }
    return [(name, width) for name, width in widths.items() if name in groups]
