"""Times all of `train --no-features --use-labels` on ogbn-arxiv, beside a full-batch PyG GCN.

python bench/whole_command.py ROOT

Each has a process of its own, timed from its start. Ours gets no other setting. The GCN has two
layers of 128 and four hops of the labels, reads the graph with our reader, and writes nothing.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import psutil
import tyro

from allin_fast.cli.command import running

THRESHOLD = 0.722  # validation accuracy
GCN_EPOCHS, LABEL_FOLDS, LABEL_HOPS = 150, 6, 4


def clock() -> float:
    return time.time() - psutil.Process().create_time()


@running()  # as in the command, this comes before torch is imported
def ours(root: Path) -> dict:
    from allin_fast import train
    from allin_fast.training import loop

    curve, marks = [], []
    validated, backpropagate = loop._validated, loop.backpropagate

    def noting_score(*arguments):
        score = validated(*arguments)
        curve.append((clock(), score))
        return score

    def noting_start(*arguments):
        marks.append(clock())
        return backpropagate(*arguments)

    loop._validated, loop.backpropagate = noting_score, noting_start
    flags = "--dataset ogbn-arxiv --no-features --use-labels --no-baselines"
    with TemporaryDirectory() as out:
        train.main([*flags.split(), "--root", str(root), "--out", out])
    return {"curve": curve, "first step": marks[0], "end": clock()}


def gcn(root: Path) -> dict:
    import torch
    from machine import DEVICE
    from torch.nn import functional
    from torch_geometric.nn import GCNConv
    from workloads import Workload

    from allin_fast.data.readers.catalogue import read_dataset

    torch.manual_seed(0)
    dataset = read_dataset("ogbn-arxiv", root, False)
    graph = Workload((dataset.graph.edges.index, dataset.graph.num_nodes))
    y = dataset.labels.y.to(DEVICE)
    train, valid, _ = (rows.to(DEVICE) for rows in dataset.labels.splits[0])
    degrees = graph.csr.crow_indices().diff().log()[:, None]
    convs = [GCNConv(width, 128, normalize=False) for width in (1 + 40 * LABEL_HOPS, 128)]
    norms, head = [torch.nn.LayerNorm(128) for _ in convs], torch.nn.Linear(128, 40)
    model = torch.nn.ModuleList([*convs, *norms, head]).to(DEVICE)
    optimiser = torch.optim.Adam(model.parameters(), 0.01, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, GCN_EPOCHS)

    def forward(shown):
        hops = [torch.zeros(len(y), 40, device=DEVICE)]
        hops[0][shown, y[shown]] = 1
        for _ in range(LABEL_HOPS):
            hops.append(graph.propagate(hops[-1]))
        h = torch.cat(
            [(degrees - degrees.mean()) / degrees.std(), *map(functional.normalize, hops[1:])], 1
        )
        for i, (conv, norm) in enumerate(zip(convs, norms, strict=True)):
            out = functional.dropout(norm(conv(h, graph.csr)).relu(), 0.2, model.training)
            h = h + out if i else out
        return head(h)

    curve, first = [], clock()
    for epoch in range(1, GCN_EPOCHS + 1):
        is_hidden = torch.randperm(len(train), device=DEVICE) % LABEL_FOLDS == 0
        model.train().zero_grad()
        hidden = train[is_hidden]
        functional.cross_entropy(forward(train[~is_hidden])[hidden], y[hidden]).backward()
        optimiser.step()
        schedule.step()
        if epoch % 10 == 0:
            with torch.no_grad():
                model.eval()
                score = float((forward(train)[valid].argmax(1) == y[valid]).float().mean())
            curve.append((clock(), score))
    return {"curve": curve, "first step": first, "end": clock()}


def main(root: Path, /, only: Literal["ours", "gcn"] | None = None) -> None:
    """Print each contender's times, and when it first reached the threshold.

    Args:
        root: The folder that holds ogbn_arxiv.
        only: Run one contender in this process, and print its curve as JSON.
    """
    if only is not None:
        print(json.dumps({"ours": ours, "gcn": gcn}[only](root)))
        return
    runs = {}
    for name in "ours", "gcn":
        command = [sys.executable, *sys.argv, "--only", name]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
        runs[name] = json.loads(done.stdout.splitlines()[-1])
    for name, run in runs.items():
        reached = [f"after {at:.0f} s" for at, score in run["curve"] if score >= THRESHOLD]
        print(
            f"{name}: {run['end']:.0f} s, of which {run['first step']:.1f} before the first step "
            f"and {run['end'] - run['curve'][-1][0]:.1f} after the last epoch. Best validation "
            f"{max(score for _, score in run['curve']):.4f}; {THRESHOLD} {[*reached, 'never'][0]}."
        )


if __name__ == "__main__":
    tyro.cli(main)
