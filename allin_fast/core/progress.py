"""Progress bars for phases that may be long."""

import logging
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(items: Iterable[Item], phase: str, unit: str) -> Iterable[Item]:
    """Shown after a second, and only where the package's log is: in commands, on the main rank."""
    is_silent = not logging.getLogger("allin_fast").isEnabledFor(logging.INFO)
    return tqdm(items, phase, unit=unit, delay=1, mininterval=1, disable=is_silent)
