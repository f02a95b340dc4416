"""What heads see of a column with many categories: the mean label of each node's category."""

import torch
from torch import Tensor

from ...core import memmap
from ...core.tensors import sum_by
from ...data.graph_data import Codes, GraphData

CATEGORIES = "categories"  # the group's name
_FOLDS, _PRIOR = 10, 0.5  # each mean is drawn towards 0, as by so many more labels


def category_totals(codes: Codes, rows: Tensor, values: Tensor) -> Tensor:
    """[categories + 1, outputs + 1]: the sums of these rows' centred values, and their number.

    The last row is for gaps, and stays 0.
    """
    places = _places(codes, rows)
    terms = torch.cat([values, torch.ones(len(rows), 1)], 1).repeat_interleave(places.shape[1], 0)
    totals = sum_by(places.flatten(), terms.double(), sum(codes.sizes) + 1).float()
    totals[-1] = 0
    return totals


def category_group(graph: GraphData, totals: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """[nodes, columns · outputs]. The known `rows` see neither their own label nor their fold's."""
    codes, partition = graph.nodes.codes, graph.partition
    assert codes is not None

    def means(totals: Tensor, nodes: Tensor) -> Tensor:
        return (totals[:, :-1] / (totals[:, -1:] + _PRIOR))[_places(codes, nodes)].flatten(1)

    group = means(totals, torch.arange(partition.start, partition.stop))
    fold = torch.arange(len(rows)) % _FOLDS
    for hidden in range(_FOLDS):
        nodes = rows[fold == hidden]
        places, local = partition.among(nodes)
        others = totals - category_totals(codes, nodes, values[fold == hidden])
        if (is_shown := fold != hidden).any():  # else the mean that centred them would betray it
            others[:, :-1] -= others[:, -1:] * values[is_shown].mean(0)
        group[local] = means(others, nodes[places])
    group = group.to(graph.edges.index.device)
    return group if graph.shard is None else memmap.spilled(memmap.blocks(group))


def _places(codes: Codes, rows: Tensor) -> Tensor:
    starts, values = torch.tensor([0, *codes.sizes]).cumsum(0), codes.values[rows]
    return (values + starts[:-1]).where(values >= 0, starts[-1])
