"""The one run loop: seeds, folds, scores and resuming, from a dataset to the --out folder."""

import json
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import count
from pathlib import Path

import torch

from ..data.dataset import Dataset, Split
from ..data.splits import splits_of_run
from ..distributed.launch import launched
from ..tasks.predictions import Predictions, table_of_folds
from . import output
from .checkpoint import Checkpoint, State, digests
from .hardware import Hardware
from .method import FitResult, Method, RunContext
from .options import RunOptions
from .prediction_files import prediction_files
from .report import mapped_rows, report
from .start import read_together
from .summary import Scores, summary

log = logging.getLogger(__name__)


def run(
    method: Method, read: Callable[[], Dataset], options: RunOptions, sources: Iterable[Path] = ()
) -> Scores | None:
    """Returns the contents of metrics.json, on the main rank. `sources` are what `read` reads."""
    with launched(options.device) as launch:
        hardware = Hardware.of(options.device, options.backend)
        sources = [*sources, *method.check(hardware)]
        dataset = read_together(read, options, launch)
        if (ranks := launch.for_work(method.can_share(dataset))) is None:
            return None
        log.info("%s: %d nodes, %d edges", dataset.name, dataset.num_nodes, dataset.num_edges)
        log.info("backend: %s on %s (%s)", hardware.backend, hardware.device, hardware.reason)
        as_read, context = digests(dataset), RunContext(hardware, ranks)
        dataset, settings = method.start(dataset, context)
        folder = ranks.broadcast_result(lambda: output.make_folder(options.out, dataset.name))
        settings = asdict(options) | settings
        settings |= {"device": hardware.device, "backend": hardware.backend, "out": folder}
        checkpoint = Checkpoint(folder, options, settings, as_read, ranks)
        with checkpoint.guarding():
            fits, done = _fit_all(method, dataset, options, context, checkpoint)
        if not ranks.is_main:
            return None

        first = method.for_seed(dataset, options.seed)
        splits = splits_of_run(first, 0, options.seed, options.split)
        table = table_of_folds(splits, [Predictions(*each) for each in done["predictions"]])
        metrics = summary(first, fits, settings)
        files = done["files"] | prediction_files(table, first)
        files[output.METRICS] = json.dumps(metrics, indent=2, default=str).encode()
        output.write(folder, files, [*sources, checkpoint.path])
        return metrics


def _fit_all(
    method: Method,
    dataset: Dataset,
    options: RunOptions,
    context: RunContext,
    checkpoint: Checkpoint,
) -> tuple[dict[int, list[Scores]], State]:
    """Each seed's scores, and the last state. What the checkpoint holds is not fitted again."""
    done: State = {"scores": [], "predictions": [], "files": {}} | checkpoint.state
    fits: dict[int, list[Scores]] = {}
    numbers = count()

    def keep(state: State) -> None:
        checkpoint.keep(done | {"current": state})

    for index, seed in enumerate(range(options.seed, options.seed + options.runs)):
        scored, fits[seed] = method.for_seed(dataset, seed), []
        for split in splits_of_run(scored, index, seed, options.split):
            if (number := next(numbers)) == len(done["scores"]):
                resumed = context._replace(resumed=done.get("current"), keep=keep)
                result, scores = _fit(method, scored, split, seed, resumed)
                done = {
                    "scores": [*done["scores"], scores],
                    "predictions": done["predictions"] + [result.predictions] * (index == 0),
                    "files": done["files"] or _files_of_first_fit(result, split),
                }
                del result  # its matrices need not live beside the next fit's
                checkpoint.keep(done, now=True)
            fits[seed].append(done["scores"][number])
        log.info("seed %d: %.1f s", seed, sum(each["seconds"] for each in fits[seed]))
    return fits, done


def _fit(
    method: Method, dataset: Dataset, split: Split, seed: int, context: RunContext
) -> tuple[FitResult, Scores]:
    started = time.perf_counter()
    result = method.fit(dataset, split, seed, context)
    scores = context.ranks.broadcast_result(lambda: result.predictions.scores(dataset, split))
    return result, scores | {"seconds": time.perf_counter() - started} | result.details


@torch.no_grad()
def _files_of_first_fit(result: FitResult, split: Split) -> output.Files:
    model, predictions, dataset, embeddings_of, curve, _ = result
    embeddings = embeddings_of(mapped_rows(dataset.rows)).cpu()
    has_features = bool(model.preprocessor.columns["x"])
    return {
        output.MODEL: model.serialise(),
        output.REPORT: report(
            dataset, split, model.task, predictions, embeddings, curve, has_features
        ),
    }
