"""The --out folder. Its files are replaced only once all the new ones are complete."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import pandas as pd

from ..errors import InputError
from .loop import Fit

FORMAT = 1  # of metrics.json and predictions.csv
MODEL, PREDICTIONS, METRICS = "model.safetensors", "predictions.csv", "metrics.json"


def refuse_earlier_run(out: Path | None) -> None:
    if out is not None and any((out / name).exists() for name in (MODEL, PREDICTIONS, METRICS)):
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
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".partial-") as drafts:
        for name, content in files.items():
            with Path(drafts, name).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for name in files:
            Path(drafts, name).replace(folder / name)


def predictions_table(fits: list[Fit]) -> bytes:
    """One run's predictions. With folds, each row's come from the fold that tests it."""
    predictions = fits[0].predictions.numpy().copy()
    parts = np.full(len(predictions), "", dtype=object)
    for name, rows in fits[0].split._asdict().items():
        parts[rows.numpy()] = name
    for fit in fits[1:]:
        rows = fit.split.test.numpy()
        predictions[rows], parts[rows] = fit.predictions.numpy()[rows], "test"
    names = ["prediction", *(f"prediction_{task}" for task in range(1, predictions.shape[1]))]
    table = pd.DataFrame(predictions, columns=names).assign(split=parts)
    return table.to_csv(index_label="id", lineterminator="\n").encode()
