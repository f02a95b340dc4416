"""All the runs of `train`, from a dataset as read to the --out folder."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from itertools import islice

import torch

from ..data.dataset import Dataset
from ..data.features import Inputs
from ..data.known import KnownNodes
from ..data.splits import splits_of_run
from ..errors import InputError
from . import output
from .checkpoint import Checkpoint, State, digests
from .loop import Fit, fit
from .memory import require_room
from .predictions import Predictions, prediction_files, table_of_folds
from .recipes import recipe
from .report import mapped_rows, report
from .settings import Settings, TrainOptions
from .targets import Targets
from .trained import Trained

log = logging.getLogger(__name__)


def run_experiment(
    read: Callable[[], Dataset], options: TrainOptions, with_flags: Callable[[Settings], Settings]
) -> None:
    """`with_flags` lays the user's flags over a recipe, which depends on the dataset."""
    device, backend, reason = options.hardware()
    if options.precision != "fp32" and backend != "triton":
        raise InputError(f"--precision {options.precision} needs the triton backend, on a GPU")
    if options.cuda_graph and (backend, device.type) != ("triton", "cuda"):
        raise InputError("--cuda-graph needs the triton backend, on a GPU")
    output.refuse_earlier_run(options)
    dataset, inputs = read(), Inputs(options.directed, not options.no_features)
    if dataset.level == "link":
        raise InputError(f"{dataset.name} is for link prediction: use `allin-fast transfer`")
    seeds = range(options.seed, options.seed + options.runs)
    splits = [splits_of_run(dataset, run, seed, options.split) for run, seed in enumerate(seeds)]
    first = splits[0][0]
    known = KnownNodes.of(dataset, first.train) if dataset.level == "node" else None
    as_read, dataset = digests(dataset), inputs(dataset)
    settings = with_flags(recipe(options.recipe, dataset, len(first.train)))
    if settings.use_labels and dataset.ptr is not None:
        raise InputError(
            f"--use-labels needs labels on nodes, and {dataset.name} has them on graphs"
        )
    if settings.use_labels and options.cuda_graph:
        raise InputError("--cuda-graph cannot capture --use-labels, whose inputs change each step")
    require_room(dataset, settings, Targets.fit(dataset, first.train).width, device)
    folder = output.make_folder(options.out, dataset.name)
    resolved = asdict(options) | asdict(settings)
    resolved |= {"device": device, "backend": backend, "out": folder}
    checkpoint = Checkpoint(folder, options, resolved, as_read)

    log.info("%s: %d nodes, %d edges", dataset.name, dataset.num_nodes, dataset.edge_index.shape[1])
    log.info("backend: %s on %s (%s)", backend, device, reason)
    if not len(first.valid):
        log.warning("There are no validation labels, so the last epoch is kept.")
    torch.set_float32_matmul_precision("highest" if options.precision == "fp32" else "high")
    hardware = device, backend, options.precision == "bf16", options.cuda_graph
    jobs = [(seed, split) for seed, of_run in zip(seeds, splits, strict=True) for split in of_run]
    done: State = {"scores": [], "predictions": [], "files": {}} | checkpoint.state

    def keep(state: State) -> None:
        checkpoint.keep(done | {"current": state})

    with checkpoint.guarding():
        for seed, split in jobs[len(done["scores"]) :]:
            result = fit(dataset, split, settings, seed, *hardware, done.get("current"), keep)
            done = {
                "scores": [*done["scores"], result.scores],
                "predictions": done["predictions"] + [result.predictions] * (seed == seeds[0]),
                "files": done["files"] or _first_files(result, settings, inputs, known),
            }
            del result  # its operators need not live beside the next fit's
            checkpoint.keep(done, now=True)
    scores = iter(done["scores"])
    runs = [output.summary(seed, list(islice(scores, len(splits[0])))) for seed in seeds]
    table = table_of_folds(splits[0], [Predictions(*each) for each in done["predictions"]])
    metrics = {output.METRICS: output.metrics_file(dataset, runs, resolved)}
    output.write(folder, done["files"] | prediction_files(table, dataset) | metrics)


@torch.no_grad()
def _first_files(
    result: Fit, settings: Settings, inputs: Inputs, known: KnownNodes | None
) -> dict[str, bytes]:
    problem, dataset = result.problem, result.problem.dataset
    trained = Trained(result.model, settings, problem.targets, inputs, known)
    embeddings = problem.embeddings(mapped_rows(dataset.rows)).cpu()
    about = problem.targets, result.predictions, embeddings, result.curve, bool(inputs.columns["x"])
    return {
        output.MODEL: trained.serialise(problem.operators),
        output.REPORT: report(dataset, problem.split, *about),
    }
