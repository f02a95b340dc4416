"""Link prediction as labels on pairs of nodes. The graph holds no edge that is evaluated."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError
from .dataset import Dataset, Split

Pairs = tuple[Tensor, Tensor]  # [2, P] links, and [2, N] pairs that are not links


def split_links(dataset: Dataset, seed: int) -> Dataset:
    """Holds out 5% of the linked pairs for validation and 10% for testing."""
    if dataset.ptr is not None:
        raise InputError(f"--task link needs one graph, and {dataset.name} has many")
    graph, (links, others) = hold_out(dataset, 0.15, seed)
    cut = [links.shape[1] // 3]
    valid, test = zip(links.tensor_split(cut, 1), others.tensor_split(cut, 1), strict=True)
    return with_pairs(replace(graph, metric="rocauc"), valid, test)


def hold_out(dataset: Dataset, share: float, seed: int) -> tuple[Dataset, Pairs]:
    """The graph without a share of its linked pairs; those pairs, and as many unlinked ones."""
    count, random = dataset.num_nodes, np.random.RandomState(seed)

    def keys_of(pairs: Tensor) -> Tensor:
        return pairs.amin(0).long() * count + pairs.amax(0)

    keys = keys_of(dataset.edge_index)
    linked = keys[dataset.edge_index[0] != dataset.edge_index[1]].unique()
    held = linked[torch.from_numpy(random.permutation(len(linked))[: int(share * len(linked))])]
    drawn = torch.from_numpy(random.randint(count, size=(2, 4 * len(held) + 1000)).astype(np.int64))
    others = keys_of(drawn[:, drawn[0] != drawn[1]]).unique()
    others = others[~torch.isin(others, linked)]
    others = others[torch.from_numpy(random.permutation(len(others))[: len(held)])]
    if len(held) < 3 or len(others) < len(held):
        raise InputError(
            f"{dataset.name} has too few links, or too few unlinked pairs, to learn from"
        )
    is_kept = ~torch.isin(keys, held)
    graph = replace(
        dataset,
        edge_index=dataset.edge_index[:, is_kept],
        edge_weight=None if dataset.edge_weight is None else dataset.edge_weight[is_kept],
        edge_attr=None if dataset.edge_attr is None else dataset.edge_attr[is_kept],
    )
    links, unlinked = (torch.stack([each // count, each % count]) for each in (held, others))
    return graph, (links, unlinked)


def with_pairs(graph: Dataset, *parts: Pairs) -> Dataset:
    """One part to train on, or a validation and a test part. Links come first in each."""
    labels = [torch.arange(a.shape[1] + b.shape[1]) < a.shape[1] for a, b in parts]
    y = torch.cat(labels).float()[:, None]
    rows = torch.arange(len(y)).split([len(each) for each in labels])
    empty = rows[0][:0]
    split = Split(rows[0], empty, empty) if len(parts) == 1 else Split(empty, *rows)
    pairs = torch.cat([each for part in parts for each in part], 1)
    return replace(graph, pairs=pairs, y=y, task="binary", splits=[split], is_ogb=False)
