"""Small tables for tests, and a way to read them as a fit does."""

import numpy as np
import pandas as pd

from allin_fast.api.inputs import read_for_fit


def random_edges(nodes, count, seed=0):
    random = np.random.default_rng(seed)
    source = random.integers(nodes, size=count)
    target = (source + random.integers(1, nodes, size=count)) % nodes
    return pd.DataFrame({"source": source, "target": target})


def read(data, y=None, task=None, keep=()):
    return read_for_fit(data, y, task, True, keep)


def labels_of(dataset):
    """Each row's label as the user wrote it, or None."""
    y, names = dataset.labels.y, dataset.labels.names
    if dataset.labels.task == "classes":
        return [None if each < 0 else names[each] if names else each for each in y.tolist()]
    return [None if np.isnan(each) else each for each in y[:, 0].tolist()]


def columns_of(dataset):
    schema = dataset.graph.schema
    return {each.name: each.kind for each in schema.node_columns + schema.edge_columns}
