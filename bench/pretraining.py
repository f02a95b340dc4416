"""Does it pay to pre-train the default network of `train`? No test label is read.

python bench/pretraining.py nodes FOLDER SCORES.csv   # the 20 graphs of docs/results/league.md
python bench/pretraining.py graphs ROOT SCORES.csv

The layers after the input do not know the features, so all the sources share them. Each source
has its own head, and its own input: a random projection, as in the paper, or a learned one. A
dataset is scored only with layers that saw neither it nor its siblings. Scores that the file
has are not computed again.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal

import pandas as pd
import torch
import tyro
from tqdm import tqdm
from tuning_splits import hidden_split, score, with_interval

from allin_fast.core.seeding import seeded
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.data.readers.npz import read_npz
from allin_fast.data.synthetic import varied_graph
from allin_fast.pipeline.hardware import Hardware
from allin_fast.pipeline.method import RunContext
from allin_fast.tasks.task import Task, with_metric_to_choose_on
from allin_fast.training import recipes
from allin_fast.training.graphs import GraphTrainer
from allin_fast.training.loop import Execution, train
from allin_fast.training.nodes import NodeTrainer
from allin_fast.training.optimiser import Optimiser
from allin_fast.training.predictor import Predictor

_FIRST = "cora citeseer cora_ml acm usa_airports county_election nba polblogs"
_SECOND = "photo chameleon_filtered texas cornell minesweeper twitch_ptbr anaheim german"
FOLDS = {  # the sources, and the datasets to score
    "nodes": [(_FIRST, _SECOND), (_SECOND, _FIRST)],
    "graphs": [
        ("ogbg-moltox21 ogbg-molesol ogbg-molfreesolv MSRC_21", "MUTAG PROTEINS ogbg-molbace"),
        ("PROTEINS MSRC_21 Cuneiform ogbg-molesol", "IMDB-BINARY"),
    ],
}
STEPS, MADE_UP = 3000, 8
USES = {  # the shares of the usual epochs, and of the usual rate for the shared layers
    "start": (1, 1),
    "start, a third fewer epochs": (2 / 3, 1),
    "start, a fifth of the rate": (1, 0.2),
    "frozen": (1, 1e-9),
}


def scaled(dataset):
    dataset = with_metric_to_choose_on(dataset, None, True)
    return replace(dataset, graph=Preprocessor()(dataset.graph))


def trainer_for(dataset, split, seed, epochs=1, rate=1):
    """The recipe's first candidate, at the one width and depth that the shared layers have."""
    task, pools = Task.fit(dataset, split.train), dataset.level == "graph"
    settings = recipes.default(dataset, len(split.train), task.width)[0].trial
    changes = {"epochs": round(epochs * settings.epochs), "muon_lr": rate * settings.muon_lr}
    settings = replace(settings, hidden_channels=64, num_layers=3 + pools, **changes)
    model = Predictor(settings, task.width, pools, seed)
    return (GraphTrainer if pools else NodeTrainer)(model, dataset, split, task, settings)


def shared(model):
    return [form.weight for form in model.encoder.mixers[1:]] + [model.encoder.affine[1:]]


@torch.no_grad()
def start_from(layers, model):
    for weight, value in zip(shared(model), layers, strict=True):
        weight.copy_(value)


def pretrained(sources, learns_input):
    """Steps visit the sources in turn, and each hands the shared layers on."""
    trainers = [trainer_for(each, hidden_split(each, "all", 0), 0, rate=0.2) for each in sources]
    optimisers = [Optimiser(each.model, each.settings) for each in trainers]
    layers, rounds = shared(trainers[0].model), STEPS // len(sources)
    for stage in range(1, rounds + 1):
        for trainer, optimiser in zip(trainers, optimisers, strict=True):
            start_from(layers, model := trainer.model.train())
            optimiser.start(stage, rounds)
            model.zero_grad()
            trainer.steps(stage)[0]().backward()
            if not learns_input:
                model.encoder.mixers[0].weight.grad = None
            optimiser.step()
            layers = shared(model)
    return layers


def fitted_score(dataset, labels, seed, layers, use):
    split, context = hidden_split(dataset, labels, seed), RunContext(Hardware.of("cpu"))
    with seeded(seed):
        trainer = trainer_for(dataset, split, seed, *USES[use])
        if layers is not None:
            start_from(layers, trainer.model)
        best = train(trainer, seed, Execution(), context, tqdm(disable=True))[0]
    trainer.model.eval().load_state_dict(best["weights"])
    with torch.no_grad():
        return score(trainer.task.predictions(trainer.outputs()), dataset, split.test)


def summary(scores):
    """The control is the best use of random layers."""
    for labels, rows in scores.groupby("labels"):
        table = rows.pivot_table("score", "dataset", ["layers", "use"])
        print(labels, with_interval(table, table["random"][table["random"].mean().idxmax()]))


def main(level: Literal["nodes", "graphs"], folder: Path, file: Path, /, seeds: int = 2):
    def read(name):
        if level == "graphs":
            return scaled(read_dataset(name, folder, True))
        return scaled(read_npz(folder / f"{name}.npz", True, None))

    rows = pd.read_csv(file).to_dict("records") if file.exists() else []
    for sources, targets in FOLDS[level]:
        if not (left := [n for n in targets.split() if all(r["dataset"] != n for r in rows)]):
            continue
        sources = [read(name) for name in sources.split()]
        sources += [scaled(varied_graph(seed)) for seed in range(MADE_UP * (level == "nodes"))]
        torch.manual_seed(0)
        starts = {"projected": pretrained(sources, False), "learned": pretrained(sources, True)}
        for name in left:
            dataset = read(name)
            every = product(("few", "all"), range(seeds), ("random", *starts), USES)
            for labels, seed, layers, use in every:
                found = fitted_score(dataset, labels, seed, starts.get(layers), use)
                about = {"dataset": name, "labels": labels, "seed": seed}
                rows.append(about | {"layers": layers, "use": use, "score": found})
            pd.DataFrame(rows).to_csv(file, index=False)
    summary(pd.DataFrame(rows))


if __name__ == "__main__":
    tyro.cli(main)
