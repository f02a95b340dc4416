"""Explaining a fitted model's predictions, from Python and as the command."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..attribution.explain import check_counts, explain, require_room
from ..attribution.explanation import Explanation
from ..attribution.of_questions import explain_questions
from ..data.dataset import Dataset
from ..data.source import Source
from ..errors import InputError
from ..pipeline import output
from ..pipeline.examples import sampled
from ..pipeline.hardware import Hardware
from ..pipeline.options import Options
from ..pipeline.start import started
from .inference import for_level, named_rows, open_model
from .inputs import with_own_labels

_SAMPLED_NODES = 100
log = logging.getLogger(__name__)


def explain_nodes(
    model: Any, dataset: Dataset, ids: Any, top_k: int, label: int, allow_new_graph: bool
) -> Explanation:
    """`dataset` is as read. Without `ids`, a sample of its nodes is explained."""
    if model.level not in ("node", "question"):
        raise InputError(
            f"explain is for labels on nodes and for databases, not for {model.level}s"
        )
    check_counts(model.task, top_k, label)
    dataset = for_level(dataset, model.level)
    graph, is_predicted = dataset.graph, dataset.is_of(model.task.kinds)
    if ids is None:
        rows = sampled(torch.from_numpy(np.flatnonzero(is_predicted)), _SAMPLED_NODES)
    else:
        if not len(named := pd.unique(named_rows(dataset, ids, model.task.kinds))):
            raise InputError("ids is empty. Leave it out to explain a sample of the nodes.")
        rows = torch.from_numpy(named)
    if model.level == "question":
        return explain_questions(model, dataset, rows, top_k)[0]
    require_room(graph, model.task.width)
    graph = model.known.told(graph, allow_new_graph)
    scaled, known = model.preprocessor(graph), model.known.labels_in(graph, allow_new_graph)
    found = explain(model, graph, scaled, known, rows, top_k, label)
    if model.task.name == "regression":  # the scaled features lack what lies beyond the caps
        values = model.predict(dataset, allow_new_graph).values
        found.shares["prediction"] = values[rows, label].numpy()
    return found


def run_explain(saved: Path, source: Source, options: Options, *how: Any) -> Explanation | None:
    """`how` are the last four arguments of `explain_nodes`. Only the main rank works."""
    with started(options) as launch:
        if not launch.for_work(False):
            return None
        model = open_model(saved).to(Hardware.of(options.device, options.backend))
        log.info("Reading the data")
        dataset = source.read(model.preprocessor.with_features, "none", model.preprocessor.schema)
        dataset = with_own_labels(dataset, source.graph, model)
        folder = output.make_folder(options.out, dataset.name)
        found = explain_nodes(model, dataset, *how)
        output.replace_files(folder, {output.EXPLANATION: found.to_json().encode()})
        log.info("Wrote %s", folder / output.EXPLANATION)
        return found
