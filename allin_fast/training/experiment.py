"""All the runs of `train`, from a dataset as read to the --out folder."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice

import torch

from ..data.dataset import Dataset
from ..data.known import KnownNodes
from ..data.preprocessing import Preprocessor
from ..data.splits import splits_of_run
from ..distributed.launch import launched
from ..distributed.ranks import Ranks
from ..errors import InputError
from ..pipeline import output
from ..pipeline.checkpoint import Checkpoint, State, digests
from ..pipeline.prediction_files import prediction_files
from ..pipeline.report import mapped_rows, report
from ..pipeline.start import read_together
from ..tasks.predictions import Predictions, table_of_folds
from ..tasks.targets import Targets
from .loop import Execution, Fit, fit
from .memory import needs_chunks, require_room
from .model import TrainedModel
from .recipes import recipe
from .settings import Settings, TrainOptions

log = logging.getLogger(__name__)


def run_experiment(
    read: Callable[[], Dataset], options: TrainOptions, with_flags: Callable[[Settings], Settings]
) -> None:
    """`with_flags` lays the user's flags over a recipe, which depends on the dataset."""
    with launched(options.device) as ranks:
        _run(read, options, with_flags, ranks)


def _run(
    read: Callable[[], Dataset],
    options: TrainOptions,
    with_flags: Callable[[Settings], Settings],
    ranks: Ranks,
) -> None:
    device, backend, reason = options.hardware()
    if options.precision != "fp32" and backend != "triton":
        raise InputError(f"--precision {options.precision} needs the triton backend, on a GPU")
    if options.cuda_graph and (backend, device.type) != ("triton", "cuda"):
        raise InputError("--cuda-graph needs the triton backend, on a GPU")
    dataset = read_together(read, options, ranks)
    preprocessor = Preprocessor(options.directed, not options.no_features)
    if dataset.level == "link":
        raise InputError(f"{dataset.name} is for link prediction: use `allin-fast transfer`")
    seeds = range(options.seed, options.seed + options.runs)
    splits = [splits_of_run(dataset, run, seed, options.split) for run, seed in enumerate(seeds)]
    first = splits[0][0]
    known = KnownNodes.of(dataset, first.train) if dataset.level == "node" else None
    as_read = digests(dataset)
    log.info("%s: %d nodes, %d edges", dataset.name, dataset.num_nodes, dataset.num_edges)
    dataset = preprocessor(dataset, dataset.sharing(ranks))
    settings = with_flags(recipe(options.recipe, dataset, len(first.train)))
    if settings.use_labels and dataset.ptr is not None:
        raise InputError(
            f"--use-labels needs labels on nodes, and {dataset.name} has them on graphs"
        )
    if settings.use_labels and options.cuda_graph:
        raise InputError(
            "--cuda-graph cannot capture --use-labels, whose preprocessor change each step"
        )
    is_chunked = _plan(dataset, settings, Targets.fit(dataset, first.train).width, device, options)
    folder = ranks.broadcast_result(lambda: output.make_folder(options.out, dataset.name))
    resolved = asdict(options) | asdict(settings)
    resolved |= {"device": device, "backend": backend, "out": folder}
    checkpoint = Checkpoint(folder, options, resolved, as_read, ranks)

    log.info("backend: %s on %s (%s)", backend, device, reason)
    if ranks.world_size > 1 or is_chunked:
        log.info("processes: %d%s", ranks.world_size, "; in blocks of rows" * is_chunked)
    if not len(first.valid):
        log.warning("There are no validation labels, so the last epoch is kept.")
    torch.set_float32_matmul_precision("highest" if options.precision == "fp32" else "high")
    bfloat16 = options.precision == "bf16"
    execution = Execution(device, backend, bfloat16, options.cuda_graph, is_chunked, ranks)
    jobs = [(seed, split) for seed, of_run in zip(seeds, splits, strict=True) for split in of_run]
    done: State = {"scores": [], "predictions": [], "files": {}} | checkpoint.state

    def keep(state: State) -> None:
        checkpoint.keep(done | {"current": state})

    with checkpoint.guarding():
        for seed, split in jobs[len(done["scores"]) :]:
            result = fit(dataset, split, settings, seed, execution, done.get("current"), keep)
            done = {
                "scores": [*done["scores"], result.scores],
                "predictions": done["predictions"] + [result.predictions] * (seed == seeds[0]),
                "files": done["files"] or _first_files(result, settings, preprocessor, known),
            }
            del result  # its operators need not live beside the next fit's
            checkpoint.keep(done, now=True)
    if not ranks.is_main:
        return
    scores = iter(done["scores"])
    runs = [output.summary(seed, list(islice(scores, len(splits[0])))) for seed in seeds]
    table = table_of_folds(splits[0], [Predictions(*each) for each in done["predictions"]])
    metrics = {output.METRICS: output.metrics_file(dataset, runs, resolved)}
    output.write(folder, done["files"] | prediction_files(table, dataset) | metrics)


def _plan(
    dataset: Dataset, settings: Settings, outputs: int, device: torch.device, options: TrainOptions
) -> bool:
    """Whether to work in blocks of rows. Raises if the run cannot fit."""
    takes_whole = options.precision == "bf16" or options.cuda_graph
    is_chunked = needs_chunks(dataset, settings, outputs, device)
    if takes_whole and is_chunked:
        raise InputError(
            f"{dataset.name} must go through in blocks of rows, as it is shared among processes or "
            "too large for the GPU. That excludes --cuda-graph and --precision bf16: use tf32."
        )
    require_room(dataset, settings, outputs, device, is_chunked)
    return is_chunked


@torch.no_grad()
def _first_files(
    result: Fit, settings: Settings, preprocessor: Preprocessor, known: KnownNodes | None
) -> output.Files:
    trainer, dataset = result.trainer, result.trainer.dataset
    trained = TrainedModel(result.model, settings, trainer.targets, preprocessor, known)
    embeddings = trainer.embeddings(mapped_rows(dataset.rows)).cpu()
    about = (
        trainer.targets,
        result.predictions,
        embeddings,
        result.curve,
        bool(preprocessor.columns["x"]),
    )
    return {
        output.MODEL: trained.serialise(trainer.operators),
        output.REPORT: report(dataset, trainer.split, *about),
    }
