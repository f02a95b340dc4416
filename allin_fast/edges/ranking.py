"""How well held-out links are found among all of a node's targets, and how well by simple rules."""

import numpy as np
import torch
from scipy.sparse import csr_array

from ..data.labels import LinkLabels
from ..pipeline.examples import Recommended
from ..tasks.metrics import score
from .candidates import Candidates, best, is_open, popular, popularity, ranks_within
from .links import LinkModel
from .products import Links
from .snapshot import Snapshot

_TOP, _LONGEST, _MOST_SOURCES, _BLOCK_SOURCES = 10, 100, 2000, 100
_SHOWN_SOURCES, _SHOWN_TARGETS = 6, 5
Measures = dict[str, dict[str, float | None]]  # by the measure's name, then the ranker's


def ranking_measures(
    model: LinkModel, snapshot: Snapshot, labels: LinkLabels, rows: torch.Tensor, names: np.ndarray
) -> tuple[Measures, list[Recommended]]:
    """On these rows of the labels' pairs, with a few sources' lists for the report.

    The model ranks only what `--top-k 10` would.
    """
    pairs, y = labels.pairs[:, rows].long().numpy(), labels.y[rows]
    links = pairs[:, y[:, 0].numpy() == 1]
    held = Links(
        links[:, is_open(snapshot, links)], snapshot.links.count, not snapshot.view.directed
    )
    if not len(sources := np.flatnonzero(held.degrees)):
        return {}, []
    sources = np.sort(np.random.RandomState(model.seed).permutation(sources)[:_MOST_SOURCES])
    blocks = np.array_split(sources, -(-len(sources) // _BLOCK_SOURCES))
    ranked, logits = model.ranked(Candidates(snapshot, _TOP), sources, _LONGEST)
    shown = []
    for source in sources[:: -(-len(sources) // _SHOWN_SOURCES)]:
        at = np.flatnonzero(ranked[0] == source)[:_SHOWN_TARGETS]
        each = names[ranked[1, at]], logits[at, 0].sigmoid().tolist(), held.has(ranked[:, at])
        shown.append(
            Recommended(names[source], int(held.degrees[source]), [*zip(*each, strict=True)])
        )
    lists = {
        "model": ranked,
        "popularity": popular(snapshot, sources, _LONGEST),
        "resource_allocation": np.concatenate([_by_resources(snapshot, b) for b in blocks], 1),
    }
    if snapshot.is_timed:
        lists["recent_popularity"] = popular(snapshot, sources, _LONGEST, snapshot.recent)
    if snapshot.repeats is not None:
        partners = snapshot.repeats.partners(sources, _LONGEST)
        lists["latest_partners"] = partners[:, is_open(snapshot, partners)]
    found: Measures = {f"recall@{_TOP}": {}, "mrr": {}}
    for name, listed in lists.items():
        found[f"recall@{_TOP}"][name], found["mrr"][name] = recall_and_mrr(listed, held, sources)
    degrees = (snapshot.present.degrees[pairs[0]] * popularity(snapshot)[pairs[1]]).astype(float)
    rules = {"popularity": degrees, "resource_allocation": _resources(snapshot, pairs)}
    found["pairs"] = {
        name: score(labels, rows, torch.from_numpy(scores)[:, None])
        for name, scores in rules.items()
    }
    return found, shown


def recall_and_mrr(listed: np.ndarray, held: Links, sources: np.ndarray) -> tuple[float, float]:
    """Means over `sources`, each of which has a run of pairs in `listed`, best first."""
    is_hit = held.has(listed)
    owners, ranks = listed[0, is_hit], 1 + ranks_within(listed[0])[is_hit]
    recall = (1 / held.degrees[owners[ranks <= _TOP]]).sum()
    reciprocal = (1 / ranks[ranks_within(owners) == 0]).sum()
    return float(recall / len(sources)), float(reciprocal / len(sources))


def _resources(snapshot: Snapshot, pairs: np.ndarray) -> np.ndarray:
    """The resource-allocation index (Zhou, Lü and Zhang 2009): Σ 1/degree of common neighbours."""
    return snapshot.links.common(pairs, 1 / snapshot.links.degrees.clip(1)[:, None])[:, 0]


def _by_resources(snapshot: Snapshot, sources: np.ndarray) -> np.ndarray:
    """Over all the nodes. Popularity breaks ties, also among those with no common neighbour."""
    links = snapshot.links
    walk = csr_array((1 / links.degrees[links.pairs[0]], *links.rows[::-1]), (links.count,) * 2)
    sums = ((walk[sources] > 0) @ walk).tocoo()
    pairs = np.stack([sources[sums.row], sums.col])
    is_kept, others = is_open(snapshot, pairs), popular(snapshot, sources, _LONGEST)
    others = others[:, _resources(snapshot, others) == 0]
    pairs = np.concatenate([pairs[:, is_kept], others], 1)
    scores = np.pad(sums.data[is_kept].astype(np.float32), (0, others.shape[1]))
    order = np.argsort(-popularity(snapshot)[pairs[1]], kind="stable")
    return pairs[:, order[best(pairs[:, order], scores[order], _LONGEST)]]
