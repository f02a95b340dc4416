"""The checks in docs/explain.md: a planted cause, deletion, and the time on Cora.

python bench/explanations.py ROOT
"""

import sys
import time

import networkx as nx
import numpy as np
import pandas as pd

from allin_fast import PublicDataset, Trainer, Transfer
from allin_fast.api.inputs import read_data

NODES, HELD, COLUMNS, CAUSE = 2000, 200, 20, 7


def planted(kind, seed):
    random = np.random.RandomState(seed)
    graph = nx.to_scipy_sparse_array(nx.gnm_random_graph(NODES, 3 * NODES, seed), range(NODES))
    x = random.randn(NODES, COLUMNS).astype(np.float32)
    y, held = graph @ x[:, CAUSE] > 0, np.flatnonzero(graph.sum(1)[:HELD])
    model = kind(seed=seed).fit((x, graph), {i: y[i] for i in range(HELD, NODES)})
    found = model.explain((x, graph), held)

    def odds(x):
        return np.log(model.predict_proba((x, graph))[held] + 1e-300) @ [-1, 1]

    def moved(removed):
        changed = x.copy()
        changed[removed] = 0
        return np.abs(odds(changed) - before).mean()

    before, named = odds(x), found.neighbours.groupby("id").neighbour.first().to_numpy()
    return {
        "cause first": (found.columns.groupby("id").column.first() == CAUSE).mean(),
        "neighbours first": (found.shares.iloc[:, 2:].idxmax(axis=1) == "neighbours").mean(),
        "without the top column": moved(np.s_[:, found.importance.column[0]]),
        "without a random one": moved(np.s_[:, random.choice(found.importance.column[1:])]),
        "without the top neighbour": moved(named),
        "without a random neighbour": moved([random.choice(graph[[i]].indices) for i in held]),
    }


def on_cora(kind, root):
    cora, random = PublicDataset("cora", root), np.random.RandomState(0)
    model, dataset = kind().fit(cora), read_data(cora, None, None)
    x, edges = dataset.graph.nodes.x.numpy(), dataset.graph.edges.index.numpy()
    started = time.process_time()
    found = model.explain((x, edges), dataset.labels.splits[0].test[:100])
    seconds, before = time.process_time() - started, model.predict_proba((x, edges))

    def without(words):
        return model.predict_proba((x * ~np.isin(np.arange(x.shape[1]), words), edges))

    chances = []
    for node, predicted in found.shares[["id", "prediction"]][:10].to_numpy():
        named = found.columns.column[(found.columns.id == node) & (found.columns.effect > 0)]
        own = random.permutation(np.flatnonzero(x[node]))[: len(named)]
        chances.append([each[node, predicted] for each in (before, without(named), without(own))])
    names = "probability", "without the named words", "without random words of its own"
    return dict(zip(names, np.mean(chances, 0), strict=True)) | {"CPU seconds": seconds}


if __name__ == "__main__":
    results = {}
    for kind in Transfer, Trainer:
        means = pd.DataFrame([planted(kind, seed) for seed in range(3)]).mean()
        results[kind.__name__] = dict(means) | on_cora(kind, sys.argv[1])
    print(pd.DataFrame(results).round(3))
