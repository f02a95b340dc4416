"""Which parts of the method matter? Writes a table and a plot of test scores after `transfer`.

python bench/controls.py ROOT docs/results/controls.md
"""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import torch
import tyro
from matplotlib.figure import Figure

from allin_fast.adaptation.episodes import train_encoder
from allin_fast.adaptation.features.extractor import ENCODER_RANK
from allin_fast.adaptation.fitting import Fitter
from allin_fast.adaptation.heads.head import Candidate
from allin_fast.adaptation.heads.heads import Heads, Plan, Supervision
from allin_fast.adaptation.heads.kernel import Kernel
from allin_fast.adaptation.heads.linear import Linear
from allin_fast.adaptation.pretraining import open_source
from allin_fast.cli.source_list import read_list
from allin_fast.core.tensors import dense
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.readers.catalogue import read_dataset
from allin_fast.data.splits import splits_of_run
from allin_fast.nn import pretrained
from allin_fast.nn.model import AllIn, build_encoder

RETRAINED_WIDTH, LANDMARKS = 64, 1024
ALONE = [Candidate(Linear, ["encoder"]), Candidate(Kernel, ["encoder"])]


def encoder_like(config, weights, seed=0):
    encoder = build_encoder(config, weights, seed)
    encoder.redraw(seed)
    return encoder


def with_expected_operator(encoder):
    """With orthogonal rows of length √h, C Cᵀ / h is exactly its mean, the identity."""
    prepare, width = encoder.prepare, encoder.projection_dim
    assert width >= ENCODER_RANK
    c = torch.linalg.qr(torch.randn(width, width)).Q * math.sqrt(width)

    def prepare_with_c(x, edges, **others):
        is_prepared = hasattr(edges, "projection")
        return prepare(x, edges, **others, projection=None if is_prepared else c[: x.shape[1]])

    encoder.prepare = prepare_with_c
    return encoder


def permuted(x):
    return x[:, torch.randperm(x.shape[1])]


def rotated(x):
    return x @ torch.linalg.qr(torch.randn(x.shape[1], x.shape[1])).Q


def scores(dataset, encoder, change=None):
    """With all the heads, and with heads on the encoder's output alone. Changes follow scaling."""
    fitter, folds = Fitter(dataset, Preprocessor(False), encoder, 0, False), []
    if change is not None:
        graph = fitter.scaled.graph
        x = change(dense(graph.nodes.x))
        graph = graph.with_nodes(x=x.to_sparse() if graph.nodes.x.is_sparse else x)
        fitter.scaled = replace(fitter.scaled, graph=graph)
    for split in splits_of_run(dataset, 0, 0, None):
        fitted, predictions = fitter.fit(split)
        fold = {"all heads": predictions.score(dataset.labels, split.test)}
        if encoder is not None:
            plan = Plan(ALONE, LANDMARKS)
            known = Supervision(dataset.labels.y, split, fitted.task, dataset.graph.partition, 0)
            heads = Heads.fit(fitter.groups, plan, known, "cpu")
            alone = replace(fitted, heads=heads).from_groups(fitter.groups)
            fold["encoder alone"] = alone.score(dataset.labels, split.test)
        folds.append(fold)
    return 100 * pd.DataFrame(folds).mean()


def controls(root, steps):
    """Each has a name, an encoder and perhaps a change to the features."""
    shipped = AllIn.from_pretrained("v1")
    config, weights = shipped.config, shipped.state_dict()
    like_shipped = partial(encoder_like, config, weights)
    yield "shipped", like_shipped(), None
    yield "random weights", encoder_like(config, None), None
    yield "no encoder", None, None
    for seed in range(1, 5):
        yield f"draw {seed + 1} of C", like_shipped(seed), None
    for width in 16, 32, 64, 256, 1024:  # shared weights serve any width
        yield f"width {width}", encoder_like(replace(config, projection_dim=width), weights), None
    yield "expected operator", with_expected_operator(like_shipped()), None
    yield "permuted features", like_shipped(), permuted
    yield "rotated features", like_shipped(), rotated

    listed = read_list(pretrained.SHIPPED / "v1" / "sources.txt", root)
    sources = [open_source(s and s.reader(True), Preprocessor(), "cpu") for _, s in listed]
    changes = {
        "unchanged": {},
        "no covariances": {"operators": ("I", "A")},
        "no structural encoding": {"walk_length": 0},
        **{f"hops {hops}": {"hops": hops} for hops in (0, 1, 3, 4)},
    }
    for name, change in changes.items():
        changed = replace(config, **change)
        encoder = build_encoder(replace(changed, projection_dim=RETRAINED_WIDTH))
        torch.manual_seed(0)
        train_encoder(encoder, sources, steps, 0.01, 100)
        yield f"retrained: {name}", encoder_like(changed, encoder.state_dict()), None


def plot(means, path):
    figure = Figure(figsize=(7, 5), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "mean test score"})
    for heads in means:
        axes.plot(means[heads], means.index, "o", label=heads)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=90)


def main(
    root: Path,
    page: Path,
    /,
    targets: tuple[str, ...] = ("Cora", "chameleon", "MUTAG", "ogbg-molbace"),
    steps: int = 300,
):
    datasets, rows = {name: read_dataset(name, root, True) for name in targets}, {}
    torch.manual_seed(0)
    for name, encoder, change in controls(root, steps):
        rows[name] = pd.DataFrame({n: scores(d, encoder, change) for n, d in datasets.items()})
        rows[name]["mean"] = rows[name].mean(axis=1)
        print(name, rows[name].round(1), sep="\n", flush=True)
    plot(pd.DataFrame({n: row["mean"] for n, row in rows.items()}).T, page.with_suffix(".png"))
    lines = [
        "# Controls\n",
        "From `bench/controls.py`. Test scores with all heads / with heads on the encoder's output",
        "alone, for one seed and the first split, or ten folds. The shipped width is"
        f" {AllIn.from_pretrained('v1').projection_dim}.",
        f"Retrained encoders take {steps} steps at width {RETRAINED_WIDTH}, and run at the shipped"
        " width.",
        "[What they show](../pretraining.md#what-the-shipped-encoder-contributes).\n",
        f"| control | {' | '.join(targets)} | mean |\n{'|---' * (len(targets) + 2)}|",
    ]
    for name, row in rows.items():
        cells = [" / ".join(f"{value:.1f}" for value in row[column]) for column in row]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    lines.append(f"\n![The mean score of each control]({page.stem}.png)\n")
    page.write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    tyro.cli(main)
