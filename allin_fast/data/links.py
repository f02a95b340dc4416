"""Link prediction as labels on pairs of nodes. No pair is scored from a graph that holds it."""

import logging

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..errors import InputError
from .dataset import Dataset
from .graph_data import GraphData
from .labels import LinkLabels, Split
from .sides import Sides, find_sides

HELD_SHARES = 0.05, 0.10  # for validation and for testing
_FEW_REPEATS = 0.01  # of the edges. Fewer are taken for slips in the data
Pairs = tuple[Tensor, Tensor]  # [2, P] links, and [2, N] pairs that are not links
log = logging.getLogger(__name__)


def keys_of(pairs: Tensor, num_nodes: int, directed: bool = False) -> Tensor:
    """A number for each pair, which without direction is also that of its reverse."""
    first, second = pairs if directed else (pairs.amin(0), pairs.amax(0))
    return first.long() * num_nodes + second


def pairs_of(keys: Tensor, num_nodes: int) -> Tensor:
    return torch.stack([keys // num_nodes, keys % num_nodes])


def with_sides(graph: GraphData) -> GraphData:
    if graph.ptr is not None:
        raise InputError(f"--task link needs one graph, and {graph.name} has many")
    return graph.with_nodes(sides=find_sides(graph))


def has_repeats(graph: GraphData, directed: bool) -> bool:
    """Whether pairs get further edges at later times, in the training period."""
    edges = graph.edges if graph.edges.part is None else graph.edges.at(graph.edges.part == 0)
    if edges.time is None:
        return False
    keys = keys_of(edges.index, graph.num_nodes, directed).numpy()
    firsts = pd.Series(edges.time.numpy()).groupby(keys).transform("min").to_numpy()
    return bool((edges.time.numpy() > firsts).sum() > _FEW_REPEATS * len(keys))


def split_links(graph: GraphData, seed: int, directed: bool, repeats: bool = False) -> Dataset:
    """Holds out links: by the edges' own parts, or else `HELD_SHARES` of the linked pairs.

    The validation edges stay in the graph, where `Edges.part` marks them.
    """
    graph, random = with_sides(graph), np.random.RandomState(seed)
    if graph.edges.part is None:
        keys = keys_of(graph.edges.index, graph.num_nodes, directed)
        links, others = _drawn_links(graph, keys, random, directed)
        cut = [links.shape[1] // 3]
        valid, test = zip(links.tensor_split(cut, 1), others.tensor_split(cut, 1), strict=True)
        held = [keys_of(each[0], graph.num_nodes, directed) for each in (valid, test)]
        part = torch.isin(keys, held[0]) + 2 * torch.isin(keys, held[1])
    else:
        part = graph.edges.part.clamp(min=0)
        valid, test = (_new_links(graph, part, i, random, directed, repeats) for i in (1, 2))
    return Dataset(graph.with_edges(part=part).only_edges(part <= 1), link_labels(valid, test))


def _drawn_links(
    graph: GraphData, keys: Tensor, random: np.random.RandomState, directed: bool
) -> Pairs:
    """The linked pairs to hold out, and as many unlinked ones."""
    linked = keys[graph.edges.index[0] != graph.edges.index[1]].unique()
    held = linked[torch.from_numpy(random.permutation(len(linked))[: int(0.15 * len(linked))])]
    if len(held) < 3:
        raise InputError(f"{graph.name} has too few links to learn from")
    sides = None if graph.nodes.sides is None else Sides(graph, directed)
    others = _unlinked(graph, linked, len(held), sides, random, directed)
    return pairs_of(held, graph.num_nodes), others


def _new_links(
    graph: GraphData,
    parts: Tensor,
    part: int,
    random: np.random.RandomState,
    directed: bool,
    repeats: bool,
) -> Pairs:
    """One part's links, without `repeats` only the new ones, and as many unlinked pairs."""
    count, is_timed = graph.num_nodes, graph.edges.time is not None
    keys = keys_of(graph.edges.index, count, directed)
    sides = Sides(graph.only_edges(parts < part), directed, only_linked=is_timed)
    is_own, times = parts == part, graph.edges.time
    if times is not None and graph.schema and graph.schema.horizon and is_own.any():
        is_own &= times <= times[is_own].min() + graph.schema.horizon
    own = keys[is_own].unique()
    links = pairs_of(own if repeats else own[~torch.isin(own, keys[parts < part])], count)
    links = links[:, sides.allow(links.numpy())]
    if links.shape[1] < len(own):
        log.info(
            "Of %d pairs in the %s part, %d are scored: the rest are loops%s or have an end that "
            "was not seen.",
            len(own),
            Split._fields[part],
            links.shape[1],
            "" if repeats else ", were linked before,",
        )
    if not links.numel():
        return links, links
    linked = own if repeats else keys[parts <= part] if is_timed else keys
    return links, _unlinked(graph, linked, links.shape[1], sides, random, directed)


def _unlinked(
    graph: GraphData,
    linked: Tensor,
    wanted: int,
    sides: Sides | None,
    random: np.random.RandomState,
    directed: bool,
) -> Tensor:
    count, draws = graph.num_nodes, 4 * wanted + 1000
    if sides is None:
        drawn = random.randint(count, size=(2, draws)).astype(np.int64)
    else:
        drawn = sides.drawn(random.choice(np.flatnonzero(sides.counts), draws), random)
    others = keys_of(torch.from_numpy(drawn[:, drawn[0] != drawn[1]]), count, directed).unique()
    others = others[~torch.isin(others, linked)]
    if len(others) < wanted:
        raise InputError(f"{graph.name} has too few unlinked pairs to learn from")
    return pairs_of(others[torch.from_numpy(random.permutation(len(others))[:wanted])], count)


def link_labels(valid: Pairs, test: Pairs) -> LinkLabels:
    """Links come first in each part. There are no training rows: the graph's edges are learned."""
    labels = [torch.arange(a.shape[1] + b.shape[1]) < a.shape[1] for a, b in (valid, test)]
    y = torch.cat(labels).float()[:, None]
    split = Split._make(torch.arange(len(y)).split([0, *map(len, labels)]))
    return LinkLabels(y, "binary", "rocauc", [split], pairs=torch.cat([*valid, *test], 1))
