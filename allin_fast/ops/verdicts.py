"""Whether each kernel is right on this machine. It is checked before its first use, and the
verdict is kept on disk for these versions of everything."""

import hashlib
import json
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import platformdirs
import torch

import allin_kernels
from allin_kernels.checks import checks_for, difference

from ..migrations.files import FORMATS

log = logging.getLogger(__name__)


class Site(NamedTuple):
    """Where kernels run. A verdict holds for one site."""

    backend: str  # "cpu" or "triton"
    device: torch.device
    precision: str  # "fp32", "tf32" or "bf16"

    @property
    def module(self) -> ModuleType:
        on_cpu = "cpu.bfloat16" if self.precision == "bf16" else "cpu"
        return import_module(f"allin_kernels.{'gpu' if self.backend == 'triton' else on_cpu}")

    @property
    def kernels(self) -> list[str]:
        return list(checks_for(self.backend, self.precision))


_faults: dict[tuple[Site, str], str] = {}
_reported: set[tuple[Site, str]] = set()


def is_sound(site: Site, kernel: str) -> bool:
    """The caller takes the twin if it is not, and the user is told so once."""
    if (found := fault(site, kernel)) and (site, kernel) not in _reported:
        _reported.add((site, kernel))
        log.warning(
            "The %s kernel %r is replaced by plain PyTorch, which is slower, since %s. "
            "`allin-fast doctor` checks it again.",
            *(site.backend, kernel, found),
        )
    return not found


def fault(site: Site, kernel: str) -> str:
    """What is wrong with the kernel; empty if nothing is."""
    if (found := _faults.get((site, kernel))) is not None:
        return found
    if (found := _stored(site, kernel)) is not None:
        return _faults.setdefault((site, kernel), found)
    if site.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return ""  # nothing can run beside a capture, whose warm-up has met its kernels anyway
    return checked(site, kernel)


def checked(site: Site, kernel: str) -> str:
    """As `fault`, but it runs the check whatever is known."""
    check, path = checks_for(site.backend, site.precision)[kernel], _folder(site) / kernel
    try:
        # A new thread has none of the caller's autocast, tracers, default device or grad mode.
        with ThreadPoolExecutor(1) as pool:
            found = pool.submit(
                difference, check, site.module, site.device, site.precision
            ).result()
    except (MemoryError, torch.OutOfMemoryError):
        raise  # not the kernel's fault
    except Exception as error:  # compilers, linkers and drivers raise different errors
        found = f"it failed to build or run ({type(error).__name__}: {str(error).strip()[-200:]})"
        with suppress(OSError):  # the user may mend the cause, so it is tried in each process
            path.unlink()
    else:
        with suppress(OSError):  # with nothing writable, each process checks for itself
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({"format": FORMATS["verdict"], "fault": found}))
    _faults[site, kernel] = found
    return found


def _stored(site: Site, kernel: str) -> str | None:
    with suppress(OSError, ValueError):  # another process may be writing it
        return json.loads((_folder(site) / kernel).read_text())["fault"]
    return None


def cache_folder() -> Path:
    return Path(os.environ.get("ALLIN_CACHE_DIR") or platformdirs.user_cache_dir("allin_fast"))


def _folder(site: Site) -> Path:
    return cache_folder() / "verdicts" / _digest(site)


@cache
def _digest(site: Site) -> str:
    if site.backend == "triton":
        card = torch.cuda.get_device_name(site.device)
        machine = card, import_module("triton").__version__
    else:
        numba, llvmlite = map(import_module, ("numba", "llvmlite"))
        features = import_module("allin_kernels.cpu.simd").FEATURES
        machine = f"{numba.config.CPU_NAME} {features}", numba.__version__ + llvmlite.__version__
    about = FORMATS["verdict"], site.backend, site.precision, torch.__version__, *machine
    digest = hashlib.sha256(repr(about).encode())
    for source in sorted(Path(allin_kernels.__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]
