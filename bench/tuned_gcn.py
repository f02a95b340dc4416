"""`Trainer` with no settings, beside GCNs that were tuned for each graph: test scores and time.

python bench/tuned_gcn.py FOLDER

The GCNs' sizes and scores are from Luo, Shi and Wu, "Classic GNNs are Strong Baselines" (NeurIPS
2024). FOLDER holds NAME.npz for any of their graphs, with their splits, in the form that `--graph`
reads. A GCN's time is that of its fastest of three steps here, times its published epochs.
"""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import tyro
from machine import DEVICE, finish
from sklearn.metrics import roc_auc_score
from torch import nn
from torch_geometric.nn import GCNConv
from workloads import Workload

from allin_fast import Trainer


class Tuned(NamedTuple):
    score: float  # accuracy, or ROC-AUC for two classes
    width: int
    layers: int
    epochs: int
    has_skip: bool  # a linear map beside each convolution


TUNED = {
    "photo": Tuned(96.10, 256, 6, 1000, True),
    "computers": Tuned(93.99, 512, 3, 1000, False),
    "cs": Tuned(96.17, 512, 2, 1500, True),
    "physics": Tuned(97.46, 64, 2, 1500, True),
    "minesweeper": Tuned(97.86, 64, 12, 2000, True),
    "chameleon_filtered": Tuned(46.29, 512, 5, 200, False),
    "squirrel_filtered": Tuned(45.01, 256, 4, 500, True),
}
CLOCK = time.perf_counter if DEVICE == "cuda" else time.process_time


def gcn_seconds(arrays: dict, tuned: Tuned) -> float:
    x, y = (torch.from_numpy(arrays[name]).to(DEVICE) for name in "xy")
    adjacency = Workload((torch.from_numpy(arrays["edge_index"]), len(y))).csr
    inputs, width = [x.shape[1], *[tuned.width] * (tuned.layers - 1)], tuned.width
    layers = nn.ModuleList(
        nn.ModuleList(
            [GCNConv(n, width, normalize=False), nn.Linear(n, width), nn.LayerNorm(width)]
        )
        for n in inputs
    )
    head = nn.Linear(width, int(y.max()) + 1)
    optimiser = torch.optim.Adam(nn.ModuleList([layers, head]).to(DEVICE).parameters())

    def step() -> None:
        h = x
        for conv, skip, norm in layers:
            z = conv(h, adjacency) + skip(h) if tuned.has_skip else conv(h, adjacency)
            h = torch.dropout(norm(z).relu(), 0.5, True)
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(h), y, ignore_index=-1).backward()
        optimiser.step()

    marks = [CLOCK(), *((finish(step), CLOCK())[1] for _ in range(3))]
    return np.diff(marks).min() * tuned.epochs


def ours(arrays: dict, split: int, operators: str) -> tuple[float, float]:
    """The test score, and the seconds of the search, the fit and the predictions."""
    started, is_test = CLOCK(), arrays["test_mask"][:, split]
    model = Trainer(seed=split, split=split, operators=operators).fit(arrays)
    found, y = model.predict_proba(arrays)[is_test], arrays["y"][is_test]
    seconds = CLOCK() - started
    score = roc_auc_score(y, found[:, 1]) if found.shape[1] == 2 else np.mean(found.argmax(1) == y)
    return 100 * score, seconds


def main(folder: Path, /, operators: str = "auto") -> None:
    """Print a row for each graph. Scores and times are means over its splits.

    Args:
        folder: Holds the graphs.
        operators: IA gives the network without K.
    """
    print("| graph | ours | tuned GCN | our seconds | times as fast |\n|---|---|---|---|---|")
    for name, tuned in TUNED.items():
        if (path := folder / f"{name}.npz").is_file():
            arrays = dict(np.load(path))
            splits = range(arrays["test_mask"].shape[1])
            score, seconds = np.mean([ours(arrays, each, operators) for each in splits], 0)
            ratio = gcn_seconds(arrays, tuned) / seconds
            print(
                f"| {name} | {score:.2f} | {tuned.score} | {seconds:.0f} | {ratio:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    tyro.cli(main)
