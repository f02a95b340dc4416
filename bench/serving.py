"""Answers for new nodes from a served state, beside `predict` on the whole graph.

python bench/serving.py speed
python bench/serving.py accuracy FOLDER LABEL     # with nodes.csv and edges.csv
python bench/serving.py accuracy ROOT DATASET     # such as photo, or an .npz file's stem
"""

import sys
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from allin_fast import Trainer, Transfer
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.data.readers.npz import read_npz
from allin_fast.data.synthetic import planted_graph

NEW, HUB_EDGES, FITTED, DRAWS = 5, 20_000, 30_000, 5


def frames(dataset):
    x = dataset.graph.nodes.x
    nodes = pd.DataFrame((x.to_dense() if x.is_sparse else x).numpy()).add_prefix("f")
    edges = pd.DataFrame(dataset.graph.edges.index.T.numpy(), columns=["source", "target"])
    return nodes.assign(id=nodes.index, label=dataset.labels.y.numpy().ravel()), edges


def milliseconds(call, repeats):
    return 1000 * median(timeit.repeat(call, number=1, repeat=repeats + 1)[1:])


def speed():
    """One model, fitted on the smaller graph. Node 0 is a hub."""
    random, found, models = np.random.RandomState(0), {}, {}
    for count in FITTED, 10 * FITTED:
        nodes, edges = frames(planted_graph(count, 5 * count, 16))
        hub = pd.DataFrame({"source": 0, "target": random.choice(count, HUB_EDGES, replace=False)})
        nodes["label"] = nodes.label.where(nodes.id % (count // 3000) == 0)
        data, new = (nodes, pd.concat([edges, hub])), nodes[:NEW].assign(id=count + np.arange(NEW))
        usual = pd.DataFrame(
            {"source": new.id.repeat(5), "target": random.randint(1, count, 5 * NEW)}
        )
        by_hub = usual.assign(target=usual.target.where(np.arange(5 * NEW) % 5 > 0, 0))
        for name, estimator in ("Transfer", Transfer()), ("Trainer", Trainer(epochs=20)):
            model = models[name] = models.get(name) or estimator.fit(data, "label")
            served = model.serve(data, allow_new_graph=True)
            row = found.setdefault(name, {})
            for case, ends in ("new", usual), ("by a hub", by_hub):
                row[f"{case}, {count}"] = milliseconds(
                    partial(served.predict_table, (new, ends)), 400
                )
            if count == FITTED:
                row["whole"] = milliseconds(partial(model.predict, data), 9)
            del served
    print(pd.DataFrame(found).round(1).to_string())


def accuracy(folder, name):
    """Means over draws of the new nodes. For values, the figures are R² in %."""
    if Path(folder, "nodes.csv").exists():
        nodes, edges = (pd.read_csv(Path(folder, f"{each}.csv")) for each in ("nodes", "edges"))
        nodes = nodes.rename(columns={name: "label"})
    elif (path := Path(folder, f"{name}.npz")).exists():
        nodes, edges = frames(read_npz(path, True, None))
    else:
        nodes, edges = frames(read_dataset(name, Path(folder), True))
    for estimator in Transfer(), Trainer(epochs=60):
        scores = np.mean([held_out(estimator, nodes, edges, draw) for draw in range(DRAWS)], 0)
        figures = "agreement {:.2f}, served {:.2f}, whole {:.2f}".format(*100 * scores)
        print(name, type(estimator).__name__, figures, flush=True)


def held_out(estimator, nodes, edges, draw):
    """5% of the nodes are left out of the fit, and come in one call."""
    held = nodes.sample(frac=0.05, random_state=draw)
    old, new = nodes.drop(held.index), held.drop(columns="label")
    data = old, edges[edges.source.isin(old.id) & edges.target.isin(old.id)]
    served = estimator.fit(data, "label").serve(data)
    whole = estimator.predict((pd.concat([old, new]), edges), ids=held.id)
    found = served.predict_table((new, edges.drop(data[1].index))).prediction.to_numpy()
    pairs = (found, whole), (found, truth := held.label.to_numpy()), (whole, truth)
    if estimator.model_.task.name == "classes":
        return [np.mean(p == y) for p, y in pairs]
    return [1 - np.nanmean((p - y) ** 2) / np.nanvar(y) for p, y in pairs]


if __name__ == "__main__":
    {"speed": speed, "accuracy": accuracy}[sys.argv[1]](*sys.argv[2:])
