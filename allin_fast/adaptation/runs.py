"""All the runs of `transfer`, from a dataset as read to the --out folder."""

import logging
import time
from dataclasses import asdict
from functools import partial
from tempfile import gettempdir

from ..data.dataset import Dataset
from ..data.links import split_links
from ..data.preprocessing import Preprocessor
from ..data.source import Source
from ..data.splits import splits_of_run
from ..distributed.launch import launched
from ..distributed.ranks import Ranks
from ..pipeline import output
from ..pipeline.options import RunOptions
from ..pipeline.prediction_files import prediction_files
from ..pipeline.report import mapped_rows, report
from ..pipeline.start import read_together
from ..tasks.predictions import table_of_folds
from .fitting import Fitter, open_encoder, with_metric
from .settings import TransferSettings

log = logging.getLogger(__name__)


def run_transfer(source: Source, settings: TransferSettings, options: RunOptions) -> None:
    with launched(options.device) as launch:
        open_encoder(settings.encoder, 0, *options.hardware()[:2])  # a wrong name costs no time
        read = read_together(
            lambda: source.read(not options.no_features, settings.task), options, launch
        )
        can_share = read.level == "node" and settings.task != "link" and not settings.finetune
        if ranks := launch.for_work(can_share):
            _run(read, source.dataset is None, settings, options, ranks)


def _run(
    read: Dataset, is_own: bool, settings: TransferSettings, options: RunOptions, ranks: Ranks
) -> None:
    device, backend, reason = options.hardware()
    preprocessor = Preprocessor(options.directed, not options.no_features)
    folder = ranks.broadcast_result(lambda: output.make_folder(options.out, read.name))
    log.info("%s: %d nodes, %d edges", read.name, read.num_nodes, read.num_edges)
    log.info("encoder: %s; backend: %s on %s (%s)", settings.encoder, backend, device, reason)

    files: output.Files = {}
    runs, hides_links = [], settings.task == "link" and read.level != "link"
    for run, seed in enumerate(range(options.seed, options.seed + options.runs)):
        started, scores, predicted = time.perf_counter(), [], []
        dataset = split_links(read, seed) if hides_links else read
        dataset = with_metric(dataset, settings.metric, is_own)
        splits = splits_of_run(dataset, run, seed, options.split)
        encoder = open_encoder(settings.encoder, seed, device, backend)
        fitter = Fitter(dataset, preprocessor, encoder, seed, settings.finetune, ranks)
        if fitter.scaled.shard is not None:
            log.info("processes: %d; streaming through %s", ranks.world_size, gettempdir())
        for split in splits:
            fitted, predictions = fitter.fit(split)
            predicted.append(predictions)
            found = ranks.broadcast_result(partial(predictions.scores, dataset, split))
            scores.append(found | {"seconds": time.perf_counter() - started})
            if not files:
                group = next(iter(fitter.groups.values()))
                group = fitter.scaled.partition.picked(group, mapped_rows(dataset.rows))
                about = fitted.targets, predictions, group, (), bool(preprocessor.columns["x"])
                files[output.REPORT] = report(fitter.scaled, split, *about)
                files[output.MODEL] = fitted.serialise()
            started = time.perf_counter()
        del fitter  # its groups need not live beside the next run's
        runs.append(output.summary(seed, scores))
        log.info("seed %d: %.1f s", seed, runs[-1]["seconds"])
        if run == 0 and ranks.is_main:
            files |= prediction_files(table_of_folds(splits, predicted), dataset)
    if not ranks.is_main:
        return
    resolved = asdict(options) | asdict(settings)
    resolved |= {"device": device, "backend": backend, "out": folder}
    output.write(folder, files | {output.METRICS: output.metrics_file(dataset, runs, resolved)})
