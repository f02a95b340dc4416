"""Progress bars for phases that may be long."""

import logging
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def is_silent() -> bool:
    """Bars go only where the package's log does: in commands, on the main rank."""
    return not logging.getLogger("allin_fast").isEnabledFor(logging.INFO)


def progress(items: Iterable[Item], phase: str, unit: str) -> Iterable[Item]:
    return tqdm(items, phase, unit=unit, delay=1, mininterval=1, disable=is_silent())


def counter(phase: str, unit: str) -> tqdm:
    """For a library's own loop, which calls `update`. Use it as a context."""
    return tqdm(None, phase, unit=unit, delay=1, mininterval=1, disable=is_silent())


def inner_bar(steps: Iterable[Item]) -> Iterable[Item]:
    """For the steps of a long epoch, below the bar of the epochs."""
    return tqdm(steps, unit="step", leave=False, delay=5, mininterval=1, disable=is_silent())
