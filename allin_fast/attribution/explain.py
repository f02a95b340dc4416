"""From a model and some of its nodes to an `Explanation`. docs/explain.md has the method."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..adaptation.model import TransferModel
from ..blending.model import Blend
from ..core import checks
from ..core.memory import require_memory
from ..core.progress import progress
from ..data.graph_data import GraphData
from ..errors import InputError, as_input_error
from ..tasks.predictions import class_names
from ..tasks.task import Task
from ..training.model import TrainedModel
from .effects import Effects, weighted
from .explanation import SHARES, Explanation, directions
from .of_heads import LinearisedHeads
from .of_network import LinearisedNetwork
from .sensitivity import Linearised

NodeModel = TransferModel | TrainedModel


def bytes_needed(graph: GraphData, outputs: int) -> float:
    """The feature groups twice over, a few matrices as large as the dense features, and the labels
    as they spread."""
    width = 0 if graph.nodes.x is None else graph.nodes.x.shape[1]
    width *= 1 + 2 * len(graph.edges.relations)
    return 4.0 * graph.num_nodes * (3500 + 25 * min(width, 1024) + 3 * width + 40 * outputs)


def require_room(graph: GraphData, outputs: int) -> None:
    advice = "It holds the whole graph, so pass the part around the nodes, with --allow-new-graph."
    require_memory(bytes_needed(graph, outputs), f"explaining {graph.name}", advice)


def check_counts(task: Task, top_k: int, output: int) -> None:
    with as_input_error():
        checks.whole_number("top_k", top_k, 1)
        checks.whole_number("output", output, 0)
    if output >= (outputs := 1 if task.classes else task.width):
        raise InputError(
            f"output must be below {outputs}, the number of each node's labels, not {output}"
        )


@torch.enable_grad()
def explain(
    model: NodeModel | Blend,
    as_read: GraphData | None,
    scaled: GraphData,
    known: tuple[Tensor, Tensor],
    rows: Tensor,
    top_k: int = 5,
    output: int = 0,
) -> Explanation:
    """`known` are the rows whose labels the model sees, and those labels. `as_read` is needed only
    if edges have kinds, if nodes have times, or for a blend."""
    task, ids = model.task, scaled.row_ids
    members, weights = [(model, scaled)], [1.0]
    if isinstance(model, Blend):
        assert as_read is not None
        heads, *networks = model.members
        members = [(heads, scaled), *((each, each.preprocessor(as_read)) for each in networks)]
        weights = model.weights.tolist()
    linears = [_linearised(*each, known) for each in members]
    every = [each.predictions for each in linears]
    predictions = model.joined(every) if isinstance(model, Blend) else every[0]
    predictions = predictions.checked(scaled.name).at(rows)
    effects = [Effects(each.preprocessor, as_read, graph) for each, graph in members]
    names, shares, by_column = effects[0].columns.names, [], []
    causes: dict[str, list[tuple[Any, ...]]] = {"columns": [], "words": [], "neighbours": []}
    found = (each.sensitivities(rows, directions(task, predictions, output)) for each in linears)
    for row, *of_row in zip(progress(rows.tolist(), "explaining", "node"), *found, strict=True):
        each = weighted([e.on(row, s) for e, s in zip(effects, of_row, strict=True)], weights)
        words, by_word = list(each.by_word), np.array(list(each.by_word.values()))
        shares.append(np.abs(each.by_source) / (np.abs(each.by_source).sum() or 1))
        by_column.append(each.by_column)
        for i, size in _top(each.sizes, top_k):
            causes["columns"].append((row, names[i], each.by_column[i], size))
        causes["words"] += [(row, *words[i], e) for i, e in _top(by_word, top_k)]
        causes["neighbours"] += [(row, i, e) for i, e in _top(each.by_neighbour, top_k)]

    def table(name: str, *headers: str) -> pd.DataFrame:
        frame = pd.DataFrame(causes[name], columns=["id", *headers])
        nodes = [each for each in ("id", "neighbour") if each in frame]
        frame = frame.assign(**{each: ids[frame[each].to_numpy(int)] for each in nodes})
        return frame.astype({"effect": float})

    predicted = predictions.values[:, output].numpy()
    predicted = class_names(task.names, predicted) if task.classes else predicted
    nodes = pd.DataFrame({"id": ids[rows.numpy()], "prediction": predicted})
    ranked = pd.DataFrame({"column": names, "importance": np.abs(by_column).mean(0, float)})
    return Explanation(
        nodes.join(pd.DataFrame(shares, columns=list(SHARES))),
        table("columns", "column", "effect", "size"),
        table("words", "column", "word", "effect"),
        table("neighbours", "neighbour", "effect"),
        ranked.sort_values("importance", ascending=False, kind="stable", ignore_index=True),
    )


def _linearised(model: Any, scaled: GraphData, known: tuple[Tensor, Tensor]) -> Linearised:
    if isinstance(model, TransferModel):
        return LinearisedHeads(model, scaled, *known)
    return LinearisedNetwork(model, scaled, *known)


def _top(effects: np.ndarray, count: int) -> list[tuple[int, float]]:
    sizes, places = torch.from_numpy(np.abs(effects)).topk(min(count, len(effects)))
    return [(i, float(effects[i])) for i in places[sizes > 0].tolist()]
