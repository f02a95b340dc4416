"""What the commands share: parsing flags, and ending without a traceback."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import tyro

from ..errors import InputError

Flags = TypeVar("Flags")


def parse(name: str, defaults: Flags, arguments: list[str] | None) -> Flags:
    config = (tyro.conf.OmitArgPrefixes,)
    return tyro.cli(
        type(defaults), prog=f"allin-fast {name}", args=arguments, default=defaults, config=config
    )


@contextmanager
def running() -> Iterator[None]:
    """Wraps a whole command, from before torch is imported."""
    # torch's switch for huge pages on Linux, which make a fresh large tensor far cheaper.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    warnings.filterwarnings("ignore", ".*torch.jit.script")  # from importing PyG
    log, handler = logging.getLogger("allin_fast"), logging.StreamHandler(sys.stderr)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        log.removeHandler(handler)
