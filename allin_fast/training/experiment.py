"""All the runs of `train`, from a dataset as read to the --out folder."""

import logging
from collections.abc import Callable
from dataclasses import asdict

import torch

from ..data.dataset import Dataset
from ..data.features import Inputs
from ..data.known import KnownNodes
from ..data.splits import splits_of_run
from ..errors import InputError
from . import output
from .loop import Fit, fit
from .recipes import recipe
from .settings import Settings, TrainOptions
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
    dataset, inputs = read(), Inputs(options.directed, options.features)
    if dataset.level == "link":
        raise InputError(f"{dataset.name} is for link prediction: use `allin-fast transfer`")
    seeds = range(options.seed, options.seed + options.runs)
    splits = [splits_of_run(dataset, run, seed, options.split) for run, seed in enumerate(seeds)]
    known = KnownNodes.of(dataset, splits[0][0].train) if dataset.level == "node" else None
    dataset = inputs(dataset)
    settings = with_flags(recipe(options.recipe, dataset, len(splits[0][0].train)))
    if settings.use_labels and dataset.ptr is not None:
        raise InputError(
            f"--use-labels needs labels on nodes, and {dataset.name} has them on graphs"
        )
    if settings.use_labels and options.cuda_graph:
        raise InputError("--cuda-graph cannot capture --use-labels, whose inputs change each step")
    folder = output.make_folder(options.out, dataset.name)

    log.info("%s: %d nodes, %d edges", dataset.name, dataset.num_nodes, dataset.edge_index.shape[1])
    log.info("backend: %s on %s (%s)", backend, device, reason)
    if not len(splits[0][0].valid):
        log.warning("There are no validation labels, so the last epoch is kept.")
    torch.set_float32_matmul_precision("highest" if options.precision == "fp32" else "high")
    files: dict[str, bytes] = {}
    runs = []
    for seed, of_run in zip(seeds, splits, strict=True):
        hardware = device, backend, options.precision == "bf16", options.cuda_graph
        fits = [fit(dataset, split, settings, seed, *hardware) for split in of_run]
        folds = [_fold(each) for each in fits]
        runs.append(output.summary(seed, folds))
        if not files:
            trained = Trained(fits[0].model, settings, fits[0].targets, inputs, known)
            files[output.MODEL] = trained.serialise(fits[0].projections)
            files[output.PREDICTIONS] = output.predictions_file(folds)
    resolved = asdict(options) | asdict(settings)
    resolved |= {"device": device, "backend": backend, "out": folder}
    output.write(folder, files | {output.METRICS: output.metrics_file(dataset, runs, resolved)})


def _fold(result: Fit) -> output.Fold:
    scores = {name: getattr(result, name) for name in ("valid", "test", "best_epoch", "seconds")}
    return output.Fold(result.split, output.table_of(result.predictions), scores)
