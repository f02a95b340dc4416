"""Writes a made-up graph of ogbn-products' size, in OGB's layout.

python bench/products.py ROOT, and then: allin-fast train --dataset ogbn-products --root ROOT
"""

import gzip
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import tyro
from scipy.special import ndtri

from allin_fast.data.readers.ogb import SYNTHETIC

NODES, EDGES, FEATURES, CLASSES = 2_449_029, 61_859_140, 100, 47
TRAIN, VALID = 196_615, 39_323
_SKEW, _WITHIN_CLASS, _BLOCK = 1.3, 0.8, 2**20


def planted_edges(y: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """`count` distinct pairs. Degrees are log-normal, and node ids say nothing about neighbours."""
    nodes, by_class = len(y), y.argsort(kind="stable")
    activity = np.exp(_SKEW * ndtri((random.permutation(nodes) + 0.5) / nodes))
    # Each node holds slots in proportion to its activity, so a uniform slot is a weighted node.
    shares = np.ceil(activity * (2 * count / activity.sum())).astype(np.int64)
    slots = by_class.astype(np.int32).repeat(shares[by_class])
    sizes = np.bincount(y, shares).astype(np.int64)
    starts, keys = sizes.cumsum() - sizes, np.empty(0, np.int64)

    def draw(size: int) -> np.ndarray:
        source, anywhere = slots[random.integers(len(slots), size=(2, size))].astype(np.int64)
        mate = slots[starts[y[source]] + random.integers(sizes[y[source]])]
        target = np.where(random.random(size) < _WITHIN_CLASS, mate, anywhere)
        return (np.minimum(source, target) * nodes + np.maximum(source, target))[source != target]

    while missing := count - len(keys):
        drawn = [draw(min(_BLOCK, missing - done)) for done in range(0, missing, _BLOCK)]
        keys = np.concatenate([keys, *drawn])
        keys.sort(kind="stable")
        keys = keys[np.r_[True, keys[1:] != keys[:-1]]]
    return np.stack(np.divmod(keys, nodes), 1)


def write_table(path: Path, values: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wb", compresslevel=1) as file:
        for start in range(0, len(values), _BLOCK):
            block = values.reshape(len(values), -1)[start : start + _BLOCK]
            table = pa.table({str(i): column for i, column in enumerate(block.T)})
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def generate(root: Path, /, share: float = 1.0, seed: int = 0) -> None:
    """Write ROOT/ogbn_products.

    Args:
        root: The folder to pass as --root.
        share: Of the real set's nodes and edges.
        seed: Determines the graph.
    """
    folder = root / "ogbn_products"
    if folder.exists():
        raise SystemExit(f"error: {folder} exists, and is left as it is. Choose another folder.")
    if not share >= 0.001:
        raise SystemExit("error: --share must be at least 0.001")
    nodes, edges, train, valid = (round(share * each) for each in (NODES, EDGES, TRAIN, VALID))
    folder.mkdir(parents=True)
    (folder / SYNTHETIC).write_text("Made up. Its scores say nothing about ogbn-products.\n")

    random, frequency = np.random.default_rng(seed), 1 / np.arange(1, CLASSES + 1)
    y = random.choice(CLASSES, nodes, p=frequency / frequency.sum())
    write_table(folder / "raw/edge.csv.gz", planted_edges(y, edges, random))
    x = random.standard_normal((nodes, FEATURES), np.float32)
    x += (random.standard_normal((CLASSES, FEATURES), np.float32) * FEATURES**-0.5)[y]
    tables = {
        "raw/node-feat": x.round(3),
        "raw/node-label": y,
        "raw/num-node-list": np.array([nodes]),
        "raw/num-edge-list": np.array([edges]),
    }
    parts = np.split(random.permutation(nodes), [train, train + valid])
    for name, rows in zip(("train", "valid", "test"), parts, strict=True):
        tables[f"split/sales_ranking/{name}"] = np.sort(rows)
    for name, values in tables.items():
        write_table(folder / f"{name}.csv.gz", values)


if __name__ == "__main__":
    tyro.cli(generate)
