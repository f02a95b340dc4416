"""Each node's most likely links, as a table."""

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
from ..edges.newcomers import first_lists
from ..edges.snapshot import Snapshot
from ..errors import InputError, as_input_error
from ..pipeline.method import Model

log = logging.getLogger(__name__)


def recommend(
    model: Model,
    graph: GraphData,
    k: int,
    sources: Any = None,
    new_only: bool = False,
    snapshot: Snapshot | None = None,
) -> pd.DataFrame:
    """The columns id, source, target, rank and score. `sources` are ids, a table, or its file."""
    check_recommender(model, k)
    if new_only and isinstance(model, LinkModel) and not model.facts["repeats"]:
        log.warning("No effect on a model that recommends no repeats anyway: --new-only.")
    assert isinstance(model, LinkModel)
    if graph.ptr is not None:
        raise InputError(f"{graph.name} has many graphs, but the model is for links of one")
    nodes, names = torch.arange(graph.num_nodes), graph.nodes.names
    if graph.schema is not None and graph.schema.options.bipartite:
        nodes = graph.edges.index[0].unique()  # an id alone would not tell the side
    if sources is not None:
        is_table = isinstance(sources, str | PathLike) or is_frame(sources)
        table = sources if is_table else pd.DataFrame({"source": pd.Series(sources).to_numpy()})
        nodes, names = read_sources(table, graph, nodes)
    k = min(k, graph.num_nodes)
    require_memory(200 * k * len(nodes), f"--top-k {k}", "Pass a lower one, or --sources.")
    pairs, scores = _listed(
        model, graph, snapshot or model.snapshot(graph), nodes.numpy(), k, new_only
    )
    order = pd.Index(nodes.numpy()).get_indexer(pairs[0]).argsort(kind="stable")
    pairs, ranks = pairs[:, order], 1 + ranks_within(pairs[0, order])
    if short := len(nodes) - (ranks == k).sum():
        log.warning(
            "%d nodes get fewer than %d targets, as they have no more to link to.", short, k
        )
    columns = {"source": names[pairs[0]], "target": graph.nodes.names[pairs[1]], "rank": ranks}
    return pd.DataFrame({"id": np.arange(len(ranks)), **columns, "score": scores[order]})


def _listed(
    model: LinkModel,
    graph: GraphData,
    snapshot: Snapshot,
    nodes: np.ndarray,
    k: int,
    new_only: bool,
) -> tuple[np.ndarray, np.ndarray]:
    # In time, the trees saw only nodes that had an edge. A node of no side can link to none.
    is_new = np.append(snapshot.sides.counts == 0, True)[nodes.clip(max=graph.num_nodes)]
    is_new &= np.append(snapshot.links.degrees == 0, True)[nodes.clip(max=graph.num_nodes)]
    pairs, logits = model.ranked(Candidates(snapshot, k, new_only), nodes[~is_new], k)
    found = [(pairs, logits[:, 0].sigmoid().numpy())]
    kinds = np.append(graph.nodes.kinds, "") if graph.nodes.kinds is not None else None
    of_new = (
        np.full(is_new.sum(), "")
        if kinds is None
        else kinds[nodes[is_new].clip(max=graph.num_nodes)]
    )
    for kind in np.unique(of_new):
        linked = graph.edges.index[0].unique().numpy()
        if kinds is not None and kind:
            linked = np.flatnonzero((kinds[:-1] == kind) & (snapshot.present.degrees > 0))
        found.append(first_lists(snapshot, nodes[is_new][of_new == kind], linked, k))
    return np.concatenate([each[0] for each in found], 1), np.concatenate([e[1] for e in found])


def check_recommender(model: Model, k: int) -> None:
    if model.level != "link":
        raise InputError(f"--top-k needs a model of links, and this is for {model.level}s")
    if not isinstance(model, LinkModel):
        raise InputError(
            "--top-k needs a model that was trained to rank. Fit it again with --task link."
        )
    with as_input_error():
        checks.whole_number("--top-k", k, 1)
