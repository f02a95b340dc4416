"""What each part of `transfer` adds to its mean score. No test label is read.

python bench/ablations.py FOLDER SCORES.csv   # the 20 graphs of docs/results/league.md

Scores that the file has are not computed again.
"""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import tyro
from tuning_splits import hidden_split, score, with_interval

from allin_fast.adaptation import fitting
from allin_fast.adaptation.heads import stack
from allin_fast.adaptation.heads.covariance import Covariance
from allin_fast.adaptation.heads.extra_trees import Forest
from allin_fast.adaptation.heads.linear import Propagation
from allin_fast.adaptation.plans import node_plan
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.readers.npz import read_npz
from allin_fast.pipeline.hardware import Hardware
from allin_fast.tasks.task import with_metric_to_choose_on

DRAWS = {"few": 5, "all": 2}


def planned(change):
    return patch.object(fitting, "node_plan", lambda *given: change(node_plan(*given)))


def without_head(kind):
    return planned(lambda p: p._replace(candidates=[c for c in p.candidates if c.head is not kind]))


CHANGES = {
    "whole": nullcontext,
    "no label propagation": partial(without_head, Propagation),
    "no heads on the whitened K": partial(without_head, Covariance),
    "no forest": partial(without_head, Forest),
    "no boosted trees": partial(planned, lambda plan: plan._replace(tree_inputs=None)),
    "no negative weights or mixing": partial(patch.object, stack, "_refined", lambda s, *_: s),
    "no averaging": partial(patch.object, stack, "are_few", lambda *_: False),
    "no residuals of a trend": partial(patch.object, fitting, "fit_trend", lambda *_: None),
}


class Unweighted(Preprocessor):
    weighs_words = property(lambda _: False, lambda *_: None)


def scores(dataset, labels, seed):
    split = hidden_split(dataset, labels, seed)

    def fitter_with(preprocessor, encoder):
        opened = fitting.open_encoder(encoder, seed, Hardware.of("cpu"))
        return fitting.Fitter(dataset, preprocessor, opened, seed, False)

    def scored(fitter):
        return score(fitter.fit(split)[1], dataset, split.test)

    found, usual = {}, fitter_with(Preprocessor(), "none")
    for name, change in CHANGES.items():
        with change():
            found[name] = scored(usual)
    found["no TF-IDF"] = scored(fitter_with(Unweighted(), "none"))
    found["with the encoder v1"] = scored(fitter_with(Preprocessor(), "v1"))
    return found


def main(folder: Path, file: Path, /):
    rows = pd.read_csv(file).to_dict("records") if file.exists() else []
    for path in sorted(folder.glob("*.npz")):
        if any(row["dataset"] == path.stem for row in rows):
            continue
        dataset = with_metric_to_choose_on(read_npz(path, True, None), None, True)
        for labels, draws in DRAWS.items():
            about = {"dataset": path.stem, "labels": labels}
            rows += [about | scores(dataset, labels, seed) for seed in range(draws)]
        pd.DataFrame(rows).to_csv(file, index=False)
    for labels, each in pd.DataFrame(rows).groupby("labels"):
        table = each.groupby("dataset").mean(numeric_only=True)
        print(labels, with_interval(table, table["whole"]))


if __name__ == "__main__":
    tyro.cli(main)
