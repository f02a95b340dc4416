"""How a command begins, alone or among ranks."""

from collections.abc import Callable

from ..data.dataset import Dataset
from ..distributed.ranks import Ranks
from . import output
from .checkpoint import digests
from .options import Options


def read_together(read: Callable[[], Dataset], options: Options, ranks: Ranks) -> Dataset:
    """Each rank reads its own machine's copy, and they must be the same."""
    ranks.broadcast_result(lambda: output.refuse_earlier_run(options))
    with ranks.local_main_first():
        dataset = read()
    if ranks.world_size > 1:
        flags = {f"--{name.replace('_', '-')}": value for name, value in vars(options).items()}
        ranks.require_same(digests(dataset) | flags | {"--device": None, "--out": None})
    return dataset
