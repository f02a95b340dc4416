"""The --out folder. Its files are replaced only once all the new ones are complete.

No system renames several files at once, and the folder itself may hold the user's own. So a run is
written to a folder of drafts, which one rename makes the pending run. Then the old files go, and
only then do the new ones come. Whenever a kill strikes, the files in sight are of one run, a model
is in sight only with the rest of its run, and `settle` can finish the work.
"""

import errno
import logging
import os
import shutil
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

MODEL, METRICS, REPORT = "model.safetensors", "metrics.json", "report.html"
EMBEDDINGS, CHECKPOINT, DRAFTS = "embeddings.npz", "checkpoint.safetensors", ".partial-"
CSV, PARQUET = "predictions.csv", "predictions.parquet"
EXPLANATION, SERVED, _LOCK = "explanation.json", "served.safetensors", ".lock"
_FILES = MODEL, METRICS, REPORT, EMBEDDINGS, CHECKPOINT, ENCODER, CSV, PARQUET, EXPLANATION, SERVED
_PENDING, _STALE = ".pending-run", ".stale"  # the second has an empty file for each that must go
_WAIT_SECONDS = 10  # for another process that is moving a pending run into place
log = logging.getLogger(__name__)
Files = dict[str, bytes | Callable[[BinaryIO], Any]]  # a large file comes as its writer


@contextmanager
def claimed(options: Options, is_main: bool = True) -> Iterator[None]:
    """Refuses a folder that another run is using, or that holds an earlier one."""
    if (out := options.out) is None or not is_main:
        yield
        return
    is_new = not out.exists()
    make_folder(out, "")
    try:
        with _locked(out, 0, "Pass another --out."):
            _move_in(out)
            _refuse_earlier_run(options)
            for drafts in out.glob(f"{DRAFTS}*"):  # left by a kill
                shutil.rmtree(drafts, ignore_errors=True)
            yield
    finally:
        if is_new:
            with suppress(OSError):
                out.rmdir()  # if nothing came of it


def settle(folder: Path) -> None:
    """Called before a folder is read, to finish a run that was killed as it replaced another."""
    if not (folder / _PENDING).is_dir():
        return
    try:
        with _locked(folder, _WAIT_SECONDS, "Try again when it has finished."):
            _move_in(folder)
    except OSError as error:
        raise InputError(
            f"a run was stopped as it wrote to {folder}, and cannot be finished there: "
            f"{error.strerror}. Its other files are in {folder / _PENDING}."
        ) from error


@contextmanager
def _locked(folder: Path, seconds: float, advice: str) -> Iterator[None]:
    lock = FileLock(folder / _LOCK, timeout=seconds)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"another run is writing to {folder}. {advice}") from error
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)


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
    _move_in(folder)
    kept = {
        Path(path).expanduser().resolve() for path in spared if isinstance(path, str | PathLike)
    }
    stale = {name for name in _FILES if (folder / name).resolve() not in kept} | set(files)
    with _drafted(folder, files) as drafts:
        (drafts / _STALE).mkdir()
        for name in stale:
            if (path := folder / name).is_dir() and not path.is_symlink():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
            (drafts / _STALE / name).touch()
        drafts.replace(folder / _PENDING)
    _move_in(folder)
    log.info("Wrote %s", folder)


def replace_files(folder: Path, files: Files) -> None:
    """For files that each stand alone, as a checkpoint does."""
    with _drafted(folder, files) as drafts:
        for name in files:
            (drafts / name).replace(folder / name)


@contextmanager
def _drafted(folder: Path, files: Files) -> Iterator[Path]:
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
        yield Path(drafts)


def _move_in(folder: Path) -> None:
    """Puts a pending run in place. It may be stopped anywhere, and called again."""
    if not (pending := folder / _PENDING).is_dir() or pending.is_symlink():
        return
    if (stale := pending / _STALE).exists():
        for name in reversed(_models_last(stale)):
            (folder / name).unlink(missing_ok=True)
        shutil.rmtree(stale)
    for name in _models_last(pending):
        (pending / name).replace(folder / name)
    pending.rmdir()


def _models_last(folder: Path) -> list[str]:
    names = (path.name for path in folder.iterdir())
    return sorted(names, key=lambda name: (name in (MODEL, ENCODER), name))
