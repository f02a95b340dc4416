"""Small synthetic datasets, written in the layouts of OGB, TU and ZINC."""

import pickle

import numpy as np
import pandas as pd
import torch
from helpers import planted


def write_tables(folder, tables):
    for name, values in tables.items():
        path = folder / f"{name}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(np.asarray(values)).to_csv(path, header=False, index=False)


def write_split(folder, name, rows):
    parts = np.split(np.arange(rows), [rows * 3 // 5, rows * 4 // 5])
    write_tables(folder / "split" / name, dict(zip(["train", "valid", "test"], parts, strict=True)))


def write_ogb_nodes(folder, proteins=False):
    graph = planted(200, 800, 8, 3)
    tables = {"edge": graph.edge_index.T, "num-node-list": [200], "num-edge-list": [800]}
    if proteins:
        tables["edge-feat"] = torch.rand(800, 8) + graph.y[graph.edge_index].sum(0)[:, None]
        tables["node-label"] = (graph.y[:, None] > torch.arange(112) % 2).int()
    else:
        tables |= {"node-feat": graph.x, "node-label": graph.y}
    write_tables(folder / "raw", tables)
    write_split(folder, "species" if proteins else "time", 200)
    return graph


def chains():
    """Sixty paths. Those of class 1 hold atoms of kind 7."""
    y, sizes = np.arange(60) % 2, np.random.RandomState(0).randint(2, 9, 60)
    edges = [np.stack([np.arange(size - 1), np.arange(1, size)], 1) for size in sizes]
    return y, sizes, edges, 6 + np.repeat(y, sizes) * (np.arange(sizes.sum()) % 2)


def write_molecules(folder, tasks):
    y, sizes, edges, atoms = chains()
    labels = np.tile(y[:, None], tasks).astype(float)
    labels[::7, 1:] = np.nan
    tables = {
        "num-node-list": sizes,
        "num-edge-list": sizes - 1,
        "edge": np.concatenate(edges),
        "node-feat": np.stack([atoms, atoms * 0], 1),
        "edge-feat": np.arange((sizes - 1).sum()) % 3,
        "graph-label": labels,
    }
    write_tables(folder / "raw", tables)
    write_split(folder, "scaffold", 60)


def write_tu(folder, name):
    y, sizes, edges, atoms = chains()
    starts = 1 + sizes.cumsum() - sizes
    tables = {
        "A": np.concatenate([each + start for each, start in zip(edges, starts, strict=True)]),
        "graph_indicator": np.repeat(np.arange(1, 61), sizes),
        "graph_labels": 2 * y - 1,
        "node_labels": atoms,
    }
    folder.mkdir(parents=True)
    for table, values in tables.items():
        np.savetxt(folder / f"{name}_{table}.txt", values, "%d", ", ")


def write_zinc(folder):
    y, sizes, _, atoms = chains()
    molecules = [
        {
            "atom_type": kinds,
            "bond_type": torch.ones(len(kinds) - 1).diag(1) + torch.ones(len(kinds) - 1).diag(-1),
            "logP_SA_cycle_normalized": torch.tensor([float(label)]),
        }
        for label, kinds in zip(y, torch.from_numpy(atoms).split(sizes.tolist()), strict=True)
    ]
    folder.mkdir(parents=True)
    for part, rows in [("train", range(40)), ("val", range(40, 50)), ("test", range(50, 60))]:
        (folder / f"{part}.pickle").write_bytes(pickle.dumps(molecules))
        (folder / f"{part}.index").write_text(",".join(map(str, rows)) + "\n")


def write_ogb_links(folder, name):
    """A ring, with links to the five nearest nodes on each side."""
    random = np.random.RandomState(0)
    source = np.repeat(np.arange(200), 5)
    edges = random.permutation(np.stack([source, (source + 1 + np.arange(1000) % 5) % 200], 1))
    tables = {"edge": edges[:800], "num-node-list": [200], "node-feat": random.randn(200, 4)}
    write_tables(folder / "raw", tables)
    split = folder / "split" / ("target" if name == "ddi" else "time")
    split.mkdir(parents=True)
    for part, links in zip(["train", "valid", "test"], np.split(edges, [800, 900]), strict=True):
        others = (links[:, :1] + random.randint(6, 195, (len(links), 10))) % 200
        arrays = {"source_node": links[:, 0], "target_node": links[:, 1], "target_node_neg": others}
        if name == "ddi":
            arrays = {"edge": links, "edge_neg": np.stack([links[:, 0], others[:, 0]], 1)}
        torch.save(arrays, split / f"{part}.pt")


def files_under(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
