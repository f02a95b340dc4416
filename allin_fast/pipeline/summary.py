"""metrics.json: the scores of every fit, their uncertainty, and whether the graph helped."""

import statistics
from itertools import islice
from typing import Any

from ..migrations.files import FORMATS
from ..tasks.metrics import RANKING, signed_score
from ..tasks.predictions import Predictions
from ..tasks.uncertainty import Tested, Z, interval, is_closer, resampled_scores
from .baselines import majority
from .checkpoint import State
from .fits import Run
from .options import RunOptions

Scores = dict[str, Any]


def summary(runs: list[Run], done: State, options: RunOptions, has_edges: bool) -> Scores:
    """`done` is from `fit_with_baseline`."""
    (first, splits), twin = runs[0], done["no_graph"]
    by_run, metric = _by_run(runs, done["scores"], options.seed), first.labels.metric
    metrics: Scores = {"format": FORMATS["metrics"], "dataset": first.name, "metric": metric}
    if "plan" in done["scores"][0]:
        metrics["plan"] = done["scores"][0]["plan"]
    for part in "valid", "test":
        metrics[part], metrics[f"{part}_std"] = _statistics(by_run, part)
    for name in RANKING:
        if name in done["scores"][0]:
            metrics[name] = _means([each[name] for each in done["scores"]])
    guesses = [
        {"test": majority(dataset, s.train, len(s.test)).score_as(dataset.labels, s.test)}
        for dataset, of_run in runs
        for s in of_run
    ]
    baselines = {"majority": _statistics(guesses, "test")[0], "no_graph": None}
    if rankings := [each["ranking"] for each in done["scores"] if each.get("ranking")]:
        metrics["ranking"] = {name: _means([r[name] for r in rankings]) for name in rankings[0]}
        baselines |= metrics["ranking"].pop("pairs")
    if "rules" in done["scores"][0]:
        baselines |= _means([each["rules"] for each in done["scores"]])
    is_compared = has_edges and not (options.no_graph or options.no_baselines)
    if is_compared:
        baselines["no_graph"] = _statistics(twin["scores"] if twin else guesses, "test")[0]
    elif options.no_graph or not has_edges:
        baselines["no_graph"] = metrics["test"]
    metrics |= {
        "test_interval": None,
        "baselines": baselines,
        "graph_helped": None,
        "verdict": None,
    }
    if by_run[0]["test"] is None:
        return metrics | {"runs": by_run}

    folds = []
    for i, split in enumerate(splits):
        found = [
            Predictions(*each["predictions"][i]).at(split.test) for each in (done, twin) if each
        ]
        if is_compared and not twin:
            found.append(majority(first, split.train, len(split.test)))
        folds += [Tested(split.test, found)] * bool(len(split.test))
    spread, rows = resampled_scores(first.labels, folds), sum(len(fold.rows) for fold in folds)
    metrics["test_interval"] = interval(metric, metrics["test"], rows, float(spread[:, 0].std()))
    if is_compared:
        gain = signed_score(metric, metrics["test"] - baselines["no_graph"])
        is_sure = gain > Z * float((spread[:, 0] - spread[:, 1]).std())
        # Half of the held-out pairs are links, so errors there say nothing of true probabilities.
        is_sure = is_sure or (first.level != "link" and is_closer(first.labels, folds))
        metrics["graph_helped"] = helped = gain > 0 and is_sure
        finding, doubt = ("helped", "a") if helped else ("did not help", "no")
        metrics["verdict"] = (
            f"The graph {finding}: {metric} {metrics['test']:.4g} with it and "
            f"{baselines['no_graph']:.4g} without, which is {doubt} clear gain in a paired test on "
            f"{rows:,} rows."
        )
    if "ranking" in metrics and not twin:  # else the graph's help would mean beating a coin
        name, scores = next(iter(metrics["ranking"].items()))
        rule = max((each for each in scores if each != "model"), key=scores.get)
        metrics["verdict"] = (
            f"{name} is {scores['model']:.4g}, beside {scores[rule]:.4g} for the best simple rule, "
            f"{rule.replace('_', ' ')}."
        )
    return metrics | {"runs": by_run}


def _by_run(runs: list[Run], scores: list[Scores], seed: int) -> list[Scores]:
    fits = iter(scores)
    return [
        _of_run(seed + i, list(islice(fits, len(splits)))) for i, (_, splits) in enumerate(runs)
    ]


def _of_run(seed: int, scores: list[Scores]) -> Scores:
    """A run's scores: under cross-validation, the means over its folds."""
    if len(scores) == 1:
        return {"seed": seed, **scores[0]}
    means = {part: _statistics(scores, part)[0] for part in ("valid", "test")}
    return {"seed": seed, **means, "seconds": sum(s["seconds"] for s in scores), "folds": scores}


def _means(scores: list[Scores]) -> Scores:
    return {name: _statistics(scores, name)[0] for name in scores[0]}


def _statistics(scores: list[Scores], part: str) -> tuple[float | None, float | None]:
    values = [each[part] for each in scores if each[part] is not None]
    return (statistics.fmean(values), statistics.pstdev(values)) if values else (None, None)
