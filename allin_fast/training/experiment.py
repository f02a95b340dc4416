"""All the runs of one command, from a dataset as read to the --out folder."""

import json
import logging
import statistics
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from .. import backends
from ..data.dataset import Dataset
from ..data.features import model_inputs
from ..data.splits import splits_of_run
from ..errors import InputError
from . import model_file, output
from .loop import Fit, fit
from .recipes import recipe
from .settings import RunOptions, Settings

log = logging.getLogger(__name__)


def run_experiment(
    read: Callable[[], Dataset], options: RunOptions, with_flags: Callable[[Settings], Settings]
) -> None:
    """`with_flags` lays the user's flags over a recipe, which depends on the dataset."""
    device, backend, reason = _hardware(options)
    if not options.overwrite:
        output.refuse_earlier_run(options.out)
    dataset, scalings = model_inputs(read(), options.directed)
    seeds = range(options.seed, options.seed + options.runs)
    splits = [splits_of_run(dataset, run, seed, options.split) for run, seed in enumerate(seeds)]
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
    for seed, folds in zip(seeds, splits, strict=True):
        hardware = device, backend, options.precision == "bf16", options.cuda_graph
        fits = [fit(dataset, split, settings, seed, *hardware) for split in folds]
        runs.append({"seed": seed, **_summary(fits)})
        if not files:
            inputs = scalings, options.directed, options.features
            files[output.MODEL] = model_file.serialise(fits[0], settings, *inputs)
            files[output.PREDICTIONS] = output.predictions_table(fits)

    metrics: dict[str, Any] = {
        "format": output.FORMAT,
        "dataset": dataset.name,
        "metric": dataset.metric,
    }
    for part in "valid", "test":
        values = [run[part] for run in runs if run[part] is not None]
        metrics[part] = statistics.fmean(values) if values else None
        metrics[f"{part}_std"] = statistics.pstdev(values) if values else None
        if values:
            print(f"{part} {dataset.metric}: {metrics[part]:.4f} +- {metrics[f'{part}_std']:.4f}")
    resolved = (
        asdict(options) | asdict(settings) | {"device": device, "backend": backend, "out": folder}
    )
    metrics |= {"runs": runs, "settings": resolved}
    files[output.METRICS] = json.dumps(metrics, indent=2, default=str).encode()
    output.write(folder, files)
    log.info("Wrote %s", folder)


def _hardware(options: RunOptions) -> tuple[torch.device, str, str]:
    name = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"--device {name}: PyTorch finds no CUDA device here. Use --device cpu.")
    try:
        device = torch.zeros(1, device=name).device
        backend, reason = backends.choose(options.backend, device, torch.float32)
    except (RuntimeError, AssertionError, ImportError, ValueError) as error:
        raise InputError(f"--device {name}: {str(error).splitlines()[0]}") from error
    if options.precision != "fp32" and backend != "triton":
        raise InputError(f"--precision {options.precision} needs the triton backend, on a GPU")
    if options.cuda_graph and (backend, device.type) != ("triton", "cuda"):
        raise InputError("--cuda-graph needs the triton backend, on a GPU")
    return device, backend, reason


def _summary(fits: list[Fit]) -> dict[str, Any]:
    """A run's scores: under cross-validation, the means over its folds."""
    folds = [
        {name: getattr(each, name) for name in ("valid", "test", "best_epoch", "seconds")}
        for each in fits
    ]
    if len(folds) == 1:
        return folds[0]
    scores = {part: [f[part] for f in folds if f[part] is not None] for part in ("valid", "test")}
    means = {part: statistics.fmean(values) if values else None for part, values in scores.items()}
    return means | {"seconds": sum(each.seconds for each in fits), "folds": folds}
