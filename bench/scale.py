"""Times `train`'s step on graphs of several sizes in one run, alone or under torchrun. Linux only.

python bench/scale.py ROOT/ogbn_arxiv ROOT/ogbn_products
torchrun --nproc-per-node 2 bench/scale.py ROOT/ogbn_arxiv
"""

import os
import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Literal

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as the commands do

import psutil
import torch
import tyro
from machine import DEVICE, finish, peak_megabytes

from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.distributed.launch import launched
from allin_fast.distributed.ranks import Ranks
from allin_fast.tasks.task import Task
from allin_fast.training.cuda_graph import backpropagate
from allin_fast.training.memory import needs_chunks
from allin_fast.training.nodes import NodeTrainer
from allin_fast.training.predictor import Predictor
from allin_fast.training.recipes import default, paper

Recipe = Literal["default", "paper"]


def loopback_bytes(ranks: Ranks) -> int:
    ranks.all_gather_object(None)
    sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    ranks.all_gather_object(None)
    return sent


def measure(folder: Path, name: Recipe, steps: int, blocks: bool, ranks: Ranks) -> dict:
    with ranks.local_main_first():
        read = read_dataset(folder.name.replace("_", "-"), folder.parent, True)
    graph = Preprocessor()(read.graph, read.graph.sharding(ranks))
    dataset, split, device = replace(read, graph=graph), read.labels.splits[0], torch.device(DEVICE)
    task = Task.fit(dataset, split.train)
    # Every size gets the first candidate for a large graph with many labels, so that sizes compare.
    first = replace(default(dataset, 10**6, task.width)[0].full, num_layers=2)
    settings = paper(graph) if name == "paper" else first
    is_chunked = blocks or needs_chunks(graph, settings, task.width, device)
    torch.manual_seed(0)
    model = Predictor(settings, task.width, False, 0).to(device)
    trainer = NodeTrainer(model, dataset, split, task, settings, is_chunked)
    optimiser, seconds = torch.optim.Adam(model.parameters(), fused=True), []

    def step() -> None:
        backpropagate(trainer.step, model.parameters())
        ranks.sum_gradients(model.parameters())
        optimiser.step()

    finish(step)
    before = loopback_bytes(ranks)
    for _ in range(steps):
        started = time.perf_counter()
        finish(step)
        seconds.append(time.perf_counter() - started)
    found = {
        "nodes": graph.num_nodes,
        "in blocks": is_chunked,
        "step, s": statistics.median(seconds),
    }
    if ranks.world_size > 1:
        halo = graph.shard._adjacency.halos[0]
        boundary = sum(halo.received) - len(graph.nodes.x)
        found["boundary rows"] = sum(ranks.all_gather_object(boundary))
        found["parameters"] = sum(parameter.numel() for parameter in model.parameters())
        found["loopback, MB a step"] = (loopback_bytes(ranks) - before) / steps / 1e6
    return found


def main(
    folders: list[Path],
    /,
    recipes: tuple[Recipe, ...] = ("default", "paper"),
    steps: int = 3,
    blocks: bool = False,
) -> None:
    """Print a line for each recipe and graph. Peaks are above what the imports take.

    Args:
        folders: In OGB's layout. Ratios are to the first.
        recipes: The models to time.
        steps: Timed after one that warms up. The median is shown.
        blocks: Work in blocks of rows even where the whole fits.
    """
    with launched(None) as ranks:
        for name in recipes:
            rows = []
            for folder in folders:
                about = folder, name, steps, blocks, ranks
                peak = peak_megabytes(lambda about=about, rows=rows: rows.append(measure(*about)))
                row = rows[-1] | {"ratio": rows[-1]["step, s"] / rows[0]["step, s"]}
                row["peak, GB"] = max(ranks.all_gather_object(peak)) / 1e3
                shown = {k: round(v, 2) if isinstance(v, float) else v for k, v in row.items()}
                if ranks.is_main:
                    print(folder.name, name, shown, flush=True)


if __name__ == "__main__":
    tyro.cli(main)
