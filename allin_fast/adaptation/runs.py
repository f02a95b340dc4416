"""All the runs of `transfer`, from a dataset as read to the --out folder."""

import logging
import time
from dataclasses import asdict

from ..data.features import Inputs
from ..data.links import split_links
from ..data.splits import splits_of_run
from ..training import output
from ..training.options import RunOptions, Source
from .fitting import Fitter, open_encoder, with_metric
from .settings import TransferSettings

log = logging.getLogger(__name__)


def run_transfer(source: Source, settings: TransferSettings, options: RunOptions) -> None:
    device, backend, reason = options.hardware()
    output.refuse_earlier_run(options)
    open_encoder(
        settings.encoder, options.seed, device, backend
    )  # a wrong name should cost no time
    read, inputs = (
        source.read(options.features, settings.task),
        Inputs(options.directed, options.features),
    )
    folder = output.make_folder(options.out, read.name)
    log.info("%s: %d nodes, %d edges", read.name, read.num_nodes, read.edge_index.shape[1])
    log.info("encoder: %s; backend: %s on %s (%s)", settings.encoder, backend, device, reason)

    files: dict[str, bytes] = {}
    runs = []
    for run, seed in enumerate(range(options.seed, options.seed + options.runs)):
        started, folds = time.perf_counter(), []
        dataset = (
            split_links(read, seed) if settings.task == "link" and read.level != "link" else read
        )
        dataset = with_metric(dataset, settings.metric, is_own=source.graph is not None)
        splits = splits_of_run(dataset, run, seed, options.split)
        encoder = open_encoder(settings.encoder, seed, device, backend)
        fitter = Fitter(dataset, inputs, encoder, seed, settings.finetune)
        for split in splits:
            fitted, predictions = fitter.fit(split)
            scores = {
                part: predictions.score(dataset, getattr(split, part)) for part in ("valid", "test")
            }
            scores["seconds"], started = time.perf_counter() - started, time.perf_counter()
            folds.append(output.Fold(split, predictions.table(dataset.pairs), scores))
            if not files:
                files[output.MODEL] = fitted.serialise()
        runs.append(output.summary(seed, folds))
        log.info("seed %d: %.1f s", seed, runs[-1]["seconds"])
        if run == 0:
            files[output.PREDICTIONS] = output.predictions_file(folds)
    resolved = (
        asdict(options) | asdict(settings) | {"device": device, "backend": backend, "out": folder}
    )
    output.write(folder, files | {output.METRICS: output.metrics_file(dataset, runs, resolved)})
