"""The --out folder. Its files are replaced only once all the new ones are complete."""

import json
import logging
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, BinaryIO

from ..data.dataset import Dataset
from ..errors import InputError
from ..nn.pretrained import FILE as ENCODER
from .options import Options, ResumableOptions

FORMAT = 1  # of metrics.json, the predictions and embeddings.npz
MODEL, METRICS, REPORT = "model.safetensors", "metrics.json", "report.html"
EMBEDDINGS, CHECKPOINT, DRAFTS = "embeddings.npz", "checkpoint.safetensors", ".partial-"
_FILES = MODEL, METRICS, REPORT, EMBEDDINGS, CHECKPOINT, ENCODER, "predictions.csv"
log = logging.getLogger(__name__)
Files = dict[str, bytes | Callable[[BinaryIO], Any]]  # a large file comes as its writer


def refuse_earlier_run(options: Options) -> None:
    out, can_resume = options.out, isinstance(options, ResumableOptions)
    if out is None or options.overwrite:
        return
    has_checkpoint = can_resume and (out / CHECKPOINT).exists()
    if has_checkpoint and getattr(options, "resume", False):
        return
    if any((out / name).exists() for name in _FILES):
        flags = "--resume, --overwrite" if has_checkpoint else "--overwrite"
        raise InputError(f"{out} holds an earlier run. Pass {flags}, or another --out.")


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


def write(folder: Path, files: Files) -> None:
    replace_files(folder, files)
    log.info("Wrote %s", folder)


def replace_files(folder: Path, files: Files) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=DRAFTS) as drafts:
        for name, content in files.items():
            with Path(drafts, name).open("wb") as file:
                content(file) if callable(content) else file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for name in files:
            Path(drafts, name).replace(folder / name)


def summary(seed: int, scores: list[dict[str, Any]]) -> dict[str, Any]:
    """A run's scores: under cross-validation, the means over its folds."""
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
