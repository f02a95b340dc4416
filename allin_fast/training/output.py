"""The --out folder. Its files are replaced only once all the new ones are complete."""

import json
import logging
import os
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from ..data.dataset import Dataset, Split
from ..errors import InputError
from ..nn.pretrained import FILE as ENCODER
from .options import Options

FORMAT = 1  # of metrics.json, predictions.csv and embeddings.npz
MODEL, PREDICTIONS, METRICS = "model.safetensors", "predictions.csv", "metrics.json"
EMBEDDINGS = "embeddings.npz"
_FILES = MODEL, PREDICTIONS, METRICS, EMBEDDINGS, ENCODER
log = logging.getLogger(__name__)


class Fold(NamedTuple):
    """What one model gave on one split."""

    split: Split
    table: pd.DataFrame  # a row for every node, graph or pair
    scores: dict[str, Any]  # valid, test and seconds, at least


def refuse_earlier_run(options: Options) -> None:
    out = options.out
    if out is not None and not options.overwrite and any((out / name).exists() for name in _FILES):
        raise InputError(f"{out} holds an earlier run. Pass --overwrite, or another --out.")


def make_folder(out: Path | None, name: str) -> Path:
    """Called before training, so that a folder that cannot be written costs no time."""
    parent = out or Path("runs")
    try:
        parent.mkdir(parents=True, exist_ok=True)
        prefix = f"{Path(name).stem}-{time.strftime('%Y%m%d-%H%M%S')}-"
        fresh = parent / Path(mkdtemp(prefix=prefix, dir=parent)).name
        fresh.rmdir()
    except OSError as error:
        raise InputError(f"cannot write to {parent}: {error.strerror}") from error
    return out or fresh


def write(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".partial-") as drafts:
        for name, content in files.items():
            with Path(drafts, name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for name in files:
            Path(drafts, name).replace(folder / name)
    log.info("Wrote %s", folder)


def table_of(predictions: Tensor) -> pd.DataFrame:
    names = ["prediction", *(f"prediction_{task}" for task in range(1, predictions.shape[1]))]
    return pd.DataFrame(predictions.numpy(), columns=names)


def as_csv(table: pd.DataFrame) -> bytes:
    return table.to_csv(index_label="id", lineterminator="\n").encode()


def predictions_file(folds: list[Fold]) -> bytes:
    """One run's predictions. With folds, each row's come from the fold that tests it."""
    tested = [fold.table.iloc[fold.split.test.numpy()] for fold in folds[1:]]
    table = pd.concat([*tested, folds[0].table]).fillna(0)  # a fold may lack a rare class
    table = table[~table.index.duplicated()].sort_index()
    parts = np.full(len(table), "", dtype=object)
    for name, rows in folds[0].split._asdict().items():
        parts[rows.numpy()] = name
    for fold in folds[1:]:
        parts[fold.split.test.numpy()] = "test"
    return as_csv(table.assign(split=parts))


def summary(seed: int, folds: list[Fold]) -> dict[str, Any]:
    """A run's scores: under cross-validation, the means over its folds."""
    scores = [fold.scores for fold in folds]
    if len(scores) == 1:
        return {"seed": seed, **scores[0]}
    means = {part: _statistics(scores, part)[0] for part in ("valid", "test")}
    return {"seed": seed, **means, "seconds": sum(s["seconds"] for s in scores), "folds": scores}


def metrics_file(dataset: Dataset, runs: list[dict[str, Any]], settings: dict[str, Any]) -> bytes:
    """Also prints the means."""
    metrics: dict[str, Any] = {"format": FORMAT, "dataset": dataset.name, "metric": dataset.metric}
    for part in "valid", "test":
        mean, deviation = metrics[part], metrics[f"{part}_std"] = _statistics(runs, part)
        if mean is not None:
            print(f"{part} {dataset.metric}: {mean:.4f} +- {deviation:.4f}")
    return json.dumps(
        metrics | {"runs": runs, "settings": settings}, indent=2, default=str
    ).encode()


def _statistics(scores: list[dict[str, Any]], part: str) -> tuple[float | None, float | None]:
    values = [each[part] for each in scores if each[part] is not None]
    return (statistics.fmean(values), statistics.pstdev(values)) if values else (None, None)
