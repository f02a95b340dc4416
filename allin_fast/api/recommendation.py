"""Each node's most likely new links, as a table."""

import logging
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..core import checks
from ..core.memory import require_memory
from ..data.graph_data import GraphData
from ..data.tables.files import is_frame
from ..data.tables.node_lists import read_sources
from ..edges.candidates import Candidates, ranks_within
from ..edges.links import LinkModel
from ..errors import InputError, as_input_error
from ..pipeline.method import Model

log = logging.getLogger(__name__)


def recommend(model: Model, graph: GraphData, k: int, sources: Any = None) -> pd.DataFrame:
    """The columns id, source, target, rank and score. `sources` are ids, a table, or its file."""
    check_recommender(model, k)
    assert isinstance(model, LinkModel)
    if graph.ptr is not None:
        raise InputError(f"{graph.name} has many graphs, but the model is for links of one")
    nodes = torch.arange(graph.num_nodes)
    if graph.schema is not None and graph.schema.options.bipartite:
        nodes = graph.edges.index[0].unique()  # an id alone would not tell the side
    if sources is not None:
        is_table = isinstance(sources, str | PathLike) or is_frame(sources)
        table = sources if is_table else pd.DataFrame({"source": pd.Series(sources).to_numpy()})
        nodes = read_sources(table, graph, nodes)
    k = min(k, graph.num_nodes)
    require_memory(200 * k * len(nodes), f"--top-k {k}", "Pass a lower one, or --sources.")
    candidates = Candidates(model.snapshot(graph), k)
    pairs, logits = model.ranked(candidates, nodes.numpy(), k)
    order = pd.Index(nodes.numpy()).get_indexer(pairs[0]).argsort(kind="stable")
    pairs, scores = pairs[:, order], logits[order, 0].sigmoid().numpy()
    ranks = 1 + ranks_within(pairs[0])
    if short := len(nodes) - (ranks == k).sum():
        log.warning(
            "%d nodes get fewer than %d targets, as they have no more to link to.", short, k
        )
    source, target = graph.nodes.names[pairs]
    columns = {"source": source, "target": target, "rank": ranks, "score": scores}
    return pd.DataFrame({"id": np.arange(len(ranks)), **columns})


def check_recommender(model: Model, k: int) -> None:
    if model.level != "link":
        raise InputError(f"--top-k needs a model of links, and this is for {model.level}s")
    if not isinstance(model, LinkModel):
        raise InputError(
            "--top-k needs a model that was trained to rank. Fit it again with --task link."
        )
    with as_input_error():
        checks.whole_number("--top-k", k, 1)
