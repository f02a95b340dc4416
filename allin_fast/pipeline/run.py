"""What `train` and `transfer` both do, from reading a dataset to writing the --out folder."""

import json
import logging
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from ..data.dataset import Dataset
from ..tasks.predictions import Predictions, table_of_folds, with_names
from . import output
from .checkpoint import Checkpoint, digests, fixed_settings
from .fits import fit_with_baseline, needs_refit, runs_of
from .hardware import Hardware
from .method import Method, RunContext
from .options import RunOptions
from .prediction_files import table_files
from .report import with_verdict
from .start import read_together, started
from .summary import Scores, summary

log = logging.getLogger(__name__)


def run(
    method: Method, read: Callable[[], Dataset], options: RunOptions, sources: Iterable[Path] = ()
) -> Scores | None:
    """Returns the contents of metrics.json, on the main rank. `sources` are what `read` reads."""
    with started(options) as launch:
        hardware = Hardware.of(options.device, options.backend)
        sources = [*sources, *method.check(hardware)]
        as_read = read_together(read, options, launch)
        if (ranks := launch.for_work(method.can_share(as_read))) is None:
            return None
        if (graph := as_read.graph).questions is None:
            log.info("%s: %d nodes, %d edges", graph.name, graph.num_nodes, graph.num_edges)
        del graph
        log.info("backend: %s on %s (%s)", hardware.backend, hardware.device, hardware.reason)
        fixed = ranks.broadcast_result(lambda: fixed_settings(options))
        context = RunContext(hardware, ranks, fixed_settings=fixed)
        dataset, settings = method.start(as_read, context)
        folder = ranks.broadcast_result(lambda: output.make_folder(options.out, dataset.name))
        settings = asdict(options) | settings
        settings |= {"device": hardware.device, "backend": hardware.backend, "out": folder}
        checkpoint = Checkpoint(folder, options, settings, digests(as_read), ranks)
        refitted = as_read if needs_refit(as_read, options) else None
        kinds, has_edges = as_read.labelled_kinds, as_read.is_linked
        del as_read  # its unscaled features need not live beside the scaled ones
        with checkpoint.guarding():
            done = fit_with_baseline(
                method,
                dataset,
                refitted,
                options,
                context,
                {"files": {}} | checkpoint.state,
                checkpoint.keep,
            )
        if not ranks.is_main:
            return None

        runs = list(runs_of(method, dataset, options))
        first, splits = runs[0]
        metrics = summary(runs, done, options, has_edges)
        metrics["settings"] = settings | done["scores"][0].get("chosen", {})
        table = table_of_folds(splits, [Predictions(*each) for each in done["predictions"]])
        _notice_one_answer(table["prediction"][first.is_of(kinds)])
        log.info("Writing the results")
        files = done["files"] | table_files(with_names(table, first, first.labels.names, kinds))
        files[output.REPORT] = with_verdict(files[output.REPORT], done, metrics)
        files[output.METRICS] = json.dumps(metrics, indent=2, default=str).encode()
        output.write(folder, files, [*sources, checkpoint.path])
        return metrics


def _notice_one_answer(predictions: pd.Series) -> None:
    if len(predictions) > 1 and predictions.nunique() == 1:
        log.warning("The model gives every row the same answer, whatever its score suggests.")
