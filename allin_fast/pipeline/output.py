"""The --out folder. Its files are replaced only once all the new ones are complete."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from ..errors import InputError
from ..nn.pretrained import FILE as ENCODER
from .options import Options, ResumableOptions

FORMAT = 1  # of the predictions and embeddings.npz
MODEL, METRICS, REPORT = "model.safetensors", "metrics.json", "report.html"
EMBEDDINGS, CHECKPOINT, DRAFTS = "embeddings.npz", "checkpoint.safetensors", ".partial-"
CSV, PARQUET = "predictions.csv", "predictions.parquet"
EXPLANATION, _LOCK = "explanation.json", ".lock"
_FILES = MODEL, METRICS, REPORT, EMBEDDINGS, CHECKPOINT, ENCODER, CSV, PARQUET, EXPLANATION
log = logging.getLogger(__name__)
Files = dict[str, bytes | Callable[[BinaryIO], Any]]  # a large file comes as its writer


@contextmanager
def claimed(options: Options, is_main: bool = True) -> Iterator[None]:
    """Refuses a folder that another run is using, or that holds an earlier one."""
    if (out := options.out) is None or not is_main:
        yield
        return
    is_new, lock = not out.exists(), FileLock(out / _LOCK, timeout=0)
    make_folder(out, "")
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"another run is writing to {out}. Pass another --out.") from error
    try:
        _refuse_earlier_run(options)
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (out / _LOCK).unlink(missing_ok=True)
            if is_new:
                out.rmdir()  # if nothing came of it


def _refuse_earlier_run(options: Options) -> None:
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


def write(folder: Path, files: Files, spared: Iterable[Any] = ()) -> None:
    """Also removes what is left of an earlier run, except for the paths `spared`."""
    replace_files(folder, files)
    kept = {
        Path(path).expanduser().resolve() for path in spared if isinstance(path, str | PathLike)
    }
    for name in set(_FILES) - set(files):
        if (folder / name).resolve() not in kept:
            (folder / name).unlink(missing_ok=True)
    log.info("Wrote %s", folder)


def replace_files(folder: Path, files: Files) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=DRAFTS) as drafts:
        for name, content in files.items():
            try:
                with Path(drafts, name).open("wb") as file:
                    content(file) if callable(content) else file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise OSError(
                    error.errno, error.strerror or str(error), str(folder / name)
                ) from error
        for name in files:
            Path(drafts, name).replace(folder / name)
