"""Link prediction as labels on pairs of nodes. No pair is scored from a graph that holds it."""

import logging
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .dataset import Dataset, Split
from .sides import Sides, find_sides

HELD_SHARES = 0.05, 0.10  # for validation and for testing
Pairs = tuple[Tensor, Tensor]  # [2, P] links, and [2, N] pairs that are not links
log = logging.getLogger(__name__)


def keys_of(pairs: Tensor, num_nodes: int, directed: bool = False) -> Tensor:
    """A number for each pair, which without direction is also that of its reverse."""
    first, second = pairs if directed else (pairs.amin(0), pairs.amax(0))
    return first.long() * num_nodes + second


def pairs_of(keys: Tensor, num_nodes: int) -> Tensor:
    return torch.stack([keys // num_nodes, keys % num_nodes])


def with_sides(dataset: Dataset) -> Dataset:
    if dataset.ptr is not None:
        raise InputError(f"--task link needs one graph, and {dataset.name} has many")
    return replace(dataset, sides=find_sides(dataset))


def split_links(
    dataset: Dataset, seed: int, directed: bool = False, keeps_valid: bool = False
) -> Dataset:
    """Holds out links: by the edges' own parts, or else `HELD_SHARES` of the linked pairs.

    With `keeps_valid`, the validation edges stay in the graph, and `edge_part` marks them.
    """
    dataset = replace(with_sides(dataset), metric="rocauc")
    if dataset.edge_part is None:
        links, others = hold_out(dataset, 0.15, seed, directed)[1]
        cut = [links.shape[1] // 3]
        valid, test = zip(links.tensor_split(cut, 1), others.tensor_split(cut, 1), strict=True)
        keys, *held = (
            keys_of(each, dataset.num_nodes, directed)
            for each in (dataset.edge_index, valid[0], test[0])
        )
        part = torch.isin(keys, held[0]) + 2 * torch.isin(keys, held[1])
    else:
        part, random = dataset.edge_part.clamp(min=0), np.random.RandomState(seed)
        valid, test = (_new_links(dataset, part, i, random, directed) for i in (1, 2))
    graph = replace(dataset, edge_part=part).with_edges(part <= int(keeps_valid))
    return with_pairs(graph, valid, test)


def hold_out(
    dataset: Dataset, share: float, seed: int, directed: bool = False
) -> tuple[Dataset, Pairs]:
    """The graph without a share of its linked pairs; those pairs, and as many unlinked ones."""
    count, random = dataset.num_nodes, np.random.RandomState(seed)
    keys = keys_of(dataset.edge_index, count, directed)
    linked = keys[dataset.edge_index[0] != dataset.edge_index[1]].unique()
    held = linked[torch.from_numpy(random.permutation(len(linked))[: int(share * len(linked))])]
    if len(held) < 3:
        raise InputError(f"{dataset.name} has too few links to learn from")
    sides = None if dataset.sides is None else Sides(dataset, directed)
    others = _unlinked(dataset, linked, len(held), sides, random, directed)
    return dataset.with_edges(~torch.isin(keys, held)), (pairs_of(held, count), others)


def _new_links(
    dataset: Dataset, parts: Tensor, part: int, random: np.random.RandomState, directed: bool
) -> Pairs:
    """One part's links that no earlier part has, and as many unlinked pairs."""
    count, is_timed = dataset.num_nodes, dataset.edge_time is not None
    keys = keys_of(dataset.edge_index, count, directed)
    sides = Sides(dataset.with_edges(parts < part), directed, only_linked=is_timed)
    own = keys[parts == part].unique()
    links = pairs_of(own[~torch.isin(own, keys[parts < part])], count)
    links = links[:, sides.allow(links.numpy())]
    if links.shape[1] < len(own):
        log.info(
            "Of %d pairs in the %s part, %d are scored: the rest are loops, were linked before, or "
            "have an end that was not seen.",
            len(own),
            Split._fields[part],
            links.shape[1],
        )
    if not links.numel():
        return links, links
    linked = keys[parts <= part] if is_timed else keys
    return links, _unlinked(dataset, linked, links.shape[1], sides, random, directed)


def _unlinked(
    dataset: Dataset,
    linked: Tensor,
    wanted: int,
    sides: Sides | None,
    random: np.random.RandomState,
    directed: bool,
) -> Tensor:
    count, draws = dataset.num_nodes, 4 * wanted + 1000
    if sides is None:
        drawn = random.randint(count, size=(2, draws)).astype(np.int64)
    else:
        drawn = sides.drawn(random.choice(np.flatnonzero(sides.counts), draws), random)
    others = keys_of(torch.from_numpy(drawn[:, drawn[0] != drawn[1]]), count, directed).unique()
    others = others[~torch.isin(others, linked)]
    if len(others) < wanted:
        raise InputError(f"{dataset.name} has too few unlinked pairs to learn from")
    return pairs_of(others[torch.from_numpy(random.permutation(len(others))[:wanted])], count)


def with_pairs(graph: Dataset, *parts: Pairs) -> Dataset:
    """One part to train on, or a validation and a test part. Links come first in each."""
    labels = [torch.arange(a.shape[1] + b.shape[1]) < a.shape[1] for a, b in parts]
    y = torch.cat(labels).float()[:, None]
    rows = torch.arange(len(y)).split([len(each) for each in labels])
    empty = rows[0][:0]
    split = Split(rows[0], empty, empty) if len(parts) == 1 else Split(empty, *rows)
    pairs = torch.cat([each for part in parts for each in part], 1)
    return replace(graph, pairs=pairs, y=y, task="binary", splits=[split], is_ogb=False)
