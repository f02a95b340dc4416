"""All the runs of `transfer`, from a dataset as read to the --out folder."""

import logging
import time
from dataclasses import asdict

from ..data.features import Inputs
from ..data.links import split_links
from ..data.splits import splits_of_run
from ..training import output
from ..training.options import RunOptions, Source
from ..training.predictions import prediction_files, table_of_folds
from ..training.report import mapped_rows, report
from .fitting import Fitter, open_encoder, with_metric
from .settings import TransferSettings

log = logging.getLogger(__name__)


def run_transfer(source: Source, settings: TransferSettings, options: RunOptions) -> None:
    device, backend, reason = options.hardware()
    output.refuse_earlier_run(options)
    open_encoder(settings.encoder, 0, device, backend)  # a wrong name should cost no time
    inputs = Inputs(options.directed, not options.no_features)
    read = source.read(inputs.with_features, settings.task)
    folder = output.make_folder(options.out, read.name)
    log.info("%s: %d nodes, %d edges", read.name, read.num_nodes, read.edge_index.shape[1])
    log.info("encoder: %s; backend: %s on %s (%s)", settings.encoder, backend, device, reason)

    files: dict[str, bytes] = {}
    runs, hides_links = [], settings.task == "link" and read.level != "link"
    for run, seed in enumerate(range(options.seed, options.seed + options.runs)):
        started, scores, predicted = time.perf_counter(), [], []
        dataset = split_links(read, seed) if hides_links else read
        dataset = with_metric(dataset, settings.metric, is_own=source.dataset is None)
        splits = splits_of_run(dataset, run, seed, options.split)
        encoder = open_encoder(settings.encoder, seed, device, backend)
        fitter = Fitter(dataset, inputs, encoder, seed, settings.finetune)
        for split in splits:
            fitted, predictions = fitter.fit(split)
            predicted.append(predictions)
            found = {p: predictions.score(dataset, getattr(split, p)) for p in ("valid", "test")}
            scores.append(found | {"seconds": time.perf_counter() - started})
            if not files:
                view = next(iter(fitter.views.values()))[mapped_rows(dataset.rows)]
                about = fitted.targets, predictions, view, (), bool(inputs.columns["x"])
                files[output.REPORT] = report(fitter.scaled, split, *about)
                files[output.MODEL] = fitted.serialise()
            started = time.perf_counter()
        del fitter  # its views need not live beside the next run's
        runs.append(output.summary(seed, scores))
        log.info("seed %d: %.1f s", seed, runs[-1]["seconds"])
        if run == 0:
            files |= prediction_files(table_of_folds(splits, predicted), dataset)
    resolved = asdict(options) | asdict(settings)
    resolved |= {"device": device, "backend": backend, "out": folder}
    output.write(folder, files | {output.METRICS: output.metrics_file(dataset, runs, resolved)})
