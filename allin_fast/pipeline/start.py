"""How a command begins, alone or among ranks."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..data.dataset import Dataset
from ..distributed.launch import launched
from ..distributed.ranks import Ranks
from . import output
from .checkpoint import digests
from .options import Options

log = logging.getLogger(__name__)


@contextmanager
def started(options: Options) -> Iterator[Ranks]:
    """Joins the other ranks, and claims --out."""
    with launched(options.device) as ranks, output.claimed(options, ranks.is_main):
        yield ranks


def read_together(read: Callable[[], Dataset], options: Options, ranks: Ranks) -> Dataset:
    """Each rank reads its own machine's copy, and they must be the same."""
    log.info("Reading the data")
    with ranks.local_main_first():
        dataset = read()
    if ranks.world_size > 1:
        flags = {f"--{name.replace('_', '-')}": value for name, value in vars(options).items()}
        ranks.require_same(digests(dataset) | flags | {"--device": None, "--out": None})
    return dataset
