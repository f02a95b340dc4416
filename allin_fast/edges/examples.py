"""Pairs to learn links from. A link that is in the graph gives itself away, so each is hidden."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.progress import progress
from ..data.graph_data import GraphData
from ..data.links import keys_of
from ..errors import InputError
from .candidates import Candidates, is_open
from .products import Links
from .snapshot import Snapshot, View

FOLDS = 10  # so a probability is that of being among a tenth of the links
_REPEATING_FOLDS = 30  # who is in touch changes quickly, so the model looks less far ahead
_MOST_LINKS, _MOST_PERIODS = 20_000, 30
_HARD, _RANDOM = 4, 2  # other pairs for each link: of the candidates, and of all


class Examples(NamedTuple):
    pairs: np.ndarray  # [2, rows]
    features: np.ndarray
    is_link: np.ndarray
    rates: np.ndarray  # the chance that the pair was drawn, were it no link
    priors: np.ndarray
    weights: np.ndarray


def examples(graph: GraphData, x: Tensor | None, view: View) -> tuple[Examples, float]:
    """With the share of open pairs that are hidden links."""
    random, found, links, open_pairs = np.random.RandomState(view.seed), [], 0, 0
    for is_shown, is_hidden in progress(list(_folds(graph, view, random)), "hiding links", "fold"):
        snapshot = Snapshot(graph.only_edges(is_shown), x, view)
        hidden = Links(graph.edges.index[:, is_hidden].numpy(), graph.num_nodes, not view.directed)
        pairs = hidden.pairs[:, is_open(snapshot, hidden.pairs)]
        if not pairs.size:
            continue
        sources = np.flatnonzero(snapshot.sides.counts)
        links += pairs.shape[1]
        open_pairs += (snapshot.sides.counts - snapshot.present.degrees * (not view.repeats)).sum()
        if pairs.shape[1] > _MOST_LINKS:
            sources = sources[random.rand(len(sources)) < _MOST_LINKS / pairs.shape[1]]
        found.append(
            _of_fold(snapshot, sources, hidden, pairs[:, np.isin(pairs[0], sources)], random)
        )
        if links >= _MOST_LINKS / (1 + view.repeats):
            break
    if links < 10 or all(each.is_link.all() for each in found):
        raise InputError(f"{graph.name} has too few links, or unlinked pairs, to learn from")
    pairs, *others = zip(*found, strict=True)
    return Examples(np.concatenate(pairs, 1), *map(np.concatenate, others)), links / open_pairs


def _folds(
    graph: GraphData, view: View, random: np.random.RandomState
) -> Iterator[tuple[Tensor, Tensor]]:
    """The edges that are shown, and those that are hidden. In time, the latest folds come first."""
    if (times := graph.edges.time) is None:
        keys, pair = keys_of(graph.edges.index, graph.num_nodes, view.directed).unique(
            return_inverse=True
        )
        fold = torch.from_numpy(random.permutation(len(keys)) % FOLDS)[pair]
        yield from ((fold != each, fold == each) for each in range(FOLDS))
        return
    if graph.schema is not None and (horizon := graph.schema.horizon):
        for each in range(1, _MOST_PERIODS + 1):
            if (start := float(times.max()) - each * horizon) >= times.min():
                yield times <= start, (times > start) & (times <= start + horizon)
        return
    ordered, stop = times.sort().values, torch.inf
    folds = _REPEATING_FOLDS if view.repeats else FOLDS
    for each in range(1, 2 * folds + 1):
        if (start := float(ordered[int(len(times) * (1 - 1 / folds) ** each)])) < stop:
            yield times < start, (times >= start) & (times < stop)
            stop = start


def _of_fold(
    snapshot: Snapshot,
    sources: np.ndarray,
    hidden: Links,
    links: np.ndarray,
    random: np.random.RandomState,
) -> Examples:
    """Recommending must tell links from candidates, and scoring any pair from all the rest."""
    count, sides = snapshot.links.count, snapshot.sides
    candidates = Links(Candidates(snapshot).of(sources), count, False)
    # Earlier partners are few among the candidates, and the hardest to tell apart.
    is_partner = snapshot.present.has(candidates.pairs)
    hard_rates = np.minimum(
        1, _HARD * links.shape[1] / np.bincount(is_partner, minlength=2).clip(1)
    )
    hard = candidates.pairs[:, random.rand(len(is_partner)) < hard_rates[is_partner * 1]]
    total, draws = sides.counts[sources].sum(), _RANDOM * links.shape[1]
    drawn = sides.drawn(random.choice(sources, draws, p=sides.counts[sources] / total), random)
    drawn = drawn[:, is_open(snapshot, drawn) & ~candidates.has(drawn)]
    others = np.concatenate([hard, drawn], 1)
    pairs = np.concatenate([links, others[:, ~hidden.has(others)]], 1)
    rates = np.where(
        candidates.has(pairs), hard_rates[snapshot.present.has(pairs) * 1], draws / total
    )
    is_link, priors = np.arange(len(rates)) < links.shape[1], snapshot.priors(pairs)
    weights = np.ones(len(rates)) if snapshot.repeats is None else snapshot.repeats.weights(pairs)
    return Examples(pairs, snapshot.features(pairs), is_link, rates, priors, weights)
