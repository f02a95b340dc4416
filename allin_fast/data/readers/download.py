"""Fetching a dataset's files into a folder that appears whole or not at all."""

import errno
import logging
import shutil
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import pooch

from ...errors import InputError

_RETRIES, _TIMEOUT_SECONDS = 4, 60
log = logging.getLogger(__name__)


def download(urls: list[str], target: Path, by_hand: str) -> None:
    """Makes `target`, which is absent or empty. A zip file gives the contents of its one folder.

    `by_hand` tells the user what to do if this fails.
    """
    pooch.get_logger().setLevel(logging.WARNING)
    url = urls[0]
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=".download-") as scratch:
            (files := Path(scratch, "files")).mkdir()
            for url in urls:
                log.info("Downloading %s", url)
                fetched = _fetch(url, Path(scratch))
                for file in _unzipped(fetched) if fetched.suffix == ".zip" else [fetched]:
                    file.rename(files / file.name)
            if target.is_dir() and not any(target.iterdir()):
                target.rmdir()
            if not target.exists():  # another run may have finished first
                files.rename(target)
    except (OSError, BadZipFile, ZlibError, EOFError) as error:
        raise InputError(f"could not download {url}: {error}. {by_hand}") from error


def _fetch(url: str, folder: Path) -> Path:
    def check(response: Any, **_: Any) -> None:
        """pooch does not retry a plain OSError."""
        if response.status_code in (401, 403, 404):
            raise OSError(f"the server answers {response.status_code} {response.reason}")
        _require_room(int(response.headers.get("content-length", 0)), folder)

    name = PurePosixPath(urlsplit(url).path).name
    files = pooch.create(
        folder, "", registry={name: None}, urls={name: url}, retry_if_failed=_RETRIES
    )
    options = {"progressbar": True, "chunk_size": 2**16, "timeout": _TIMEOUT_SECONDS}
    return Path(
        files.fetch(name, downloader=pooch.HTTPDownloader(hooks={"response": check}, **options))
    )


def _unzipped(archive: Path) -> list[Path]:
    folder = archive.with_suffix(".unzipped")
    with ZipFile(archive) as file:
        _require_room(sum(member.file_size for member in file.infolist()), archive.parent)
        file.extractall(folder)
    return [path for path in folder.glob("*/*") if path.parent.name != "__MACOSX"]


def _require_room(needed: int, folder: Path) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        sizes = f"it needs {needed / 1e6:,.0f} MB, and the disk has {free / 1e6:,.0f} MB free"
        raise OSError(errno.ENOSPC, sizes)
