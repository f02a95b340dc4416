"""The one run loop, over seeds and folds, with the graph and then without it."""

import logging
import time
from collections.abc import Callable, Iterator
from itertools import count

import torch

from ..core.storage import pack
from ..data.dataset import Dataset
from ..data.labels import Split
from ..data.splits import splits_of_run
from . import output
from .checkpoint import State
from .method import FitResult, Method, RunContext
from .options import RunOptions
from .report import report

log = logging.getLogger(__name__)
Keep = Callable[[State, bool], None]  # takes a state, and whether to write it at once
Run = tuple[Dataset, list[Split]]


def runs_of(method: Method, dataset: Dataset, options: RunOptions) -> Iterator[Run]:
    for index in range(options.runs):
        scored = method.for_seed(dataset, seed := options.seed + index)
        yield scored, splits_of_run(scored, index, seed, options.split)


def needs_refit(dataset: Dataset, options: RunOptions) -> bool:
    """Without edges, nodes that have no features are all alike, and a fit could only guess."""
    graph, is_of_edges = dataset.graph, dataset.level == "edge"
    has_features = graph.nodes.x is not None or (is_of_edges and graph.edges.attr is not None)
    differ = (has_features and not options.no_features) or dataset.level == "graph"
    return differ and dataset.is_linked and not (options.no_baselines or options.no_graph)


def fit_with_baseline(
    method: Method,
    dataset: Dataset,
    as_read: Dataset | None,
    options: RunOptions,
    context: RunContext,
    resumed: State,
    keep: Keep,
) -> State:
    """Adds to `resumed` each fit's `scores` and the first run's `predictions`, and both again
    under `no_graph`. `method.start` made `dataset` of `as_read`; None skips the refit."""
    done = _fit_all(method, dataset, options, context, resumed, keep)
    if as_read is None:
        return done | {"no_graph": None}
    log.info("Fitting again without the edges, to see whether they help. --no-baselines skips it.")
    twin = method.without_graph()

    def keep_twin(state: State, now: bool) -> None:
        keep(done | {"no_graph": state}, now)

    bare, resumed = twin.start(as_read, context)[0], done.get("no_graph") or {}
    return done | {"no_graph": _fit_all(twin, bare, options, context, resumed, keep_twin)}


def _fit_all(
    method: Method,
    dataset: Dataset,
    options: RunOptions,
    context: RunContext,
    done: State,
    keep: Keep,
) -> State:
    """What `done` holds is not fitted again. It gets files only if it has a place for them."""
    done, numbers = {"scores": [], "predictions": []} | done, count()

    def keep_current(state: State) -> None:
        keep(done | {"current": state}, False)

    for index, (scored, splits) in enumerate(runs_of(method, dataset, options)):
        for split in splits:
            if next(numbers) < len(done["scores"]):
                continue
            resumed = context._replace(resumed=done.get("current"), keep=keep_current)
            result, scores = _fit(method, scored, split, options.seed + index, resumed)
            files = {"files": done["files"] or _files(result, split)} if "files" in done else {}
            done = files | {
                "scores": [*done["scores"], scores],
                "predictions": done["predictions"] + [result.predictions] * (index == 0),
            }
            del result  # its matrices need not live beside the next fit's
            keep(done, True)
            log.info("seed %d: %.1f s", options.seed + index, scores["seconds"])
    return done


def _fit(
    method: Method, dataset: Dataset, split: Split, seed: int, context: RunContext
) -> tuple[FitResult, State]:
    started = time.perf_counter()
    result = method.fit(dataset, split, seed, context)
    scores = context.ranks.broadcast_result(
        lambda: result.predictions.scores(dataset.labels, split)
    )
    return result, scores | {"seconds": time.perf_counter() - started} | result.details


@torch.no_grad()
def _files(result: FitResult, split: Split) -> output.Files:
    return {output.MODEL: pack(*result.model.stored()), output.REPORT: report(result, split)}
