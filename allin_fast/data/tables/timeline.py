"""Splitting labelled rows by time, and when each label counts as known."""

import logging
import re
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ..splits import parts_by_time
from .columns.quantity import Date, Quantity
from .options import TableOptions

_SECONDS = {"s|secs?|seconds?": 1, "mins?|minutes?": 60, "h|hours?": 3600, "d|days?": 86400}
_SECONDS |= {"w|weeks?": 7 * 86400}
log = logging.getLogger(__name__)


class Timeline(NamedTuple):
    parts: np.ndarray  # 0, 1 and 2 to train, validate and test, and −1 for none
    end: float  # of the training period
    delay: float  # a label is history so long after its row's time
    until: float | None  # and then only if that time is no later than this

    @staticmethod
    def of(
        times: np.ndarray,
        is_labelled: np.ndarray,
        parts: np.ndarray | None,
        options: TableOptions,
        clock: Quantity,
    ) -> "Timeline":
        """`parts` are the user's own."""
        if parts is None:
            parts = parts_by_time(times, is_labelled)
        else:
            require_order(times, np.where(is_labelled, parts, -1))
        flags = {"--horizon": options.horizon, "--label-delay": options.label_delay}
        waits = [duration(text, flag, clock) for flag, text in flags.items() if text is not None]
        if waits:
            parts = _known_in_time(times, is_labelled, parts, sum(waits))
        if not (is_training := is_labelled & (parts == 0)).any():
            raise InputError("there are no training labels")
        end = float(times[is_training].max())
        if waits:
            return Timeline(parts, end, sum(waits), None)
        # Nothing says when labels arrive. Each row then sees them as stale as the last one must.
        return Timeline(parts, end, float(times[is_labelled].max()) - end, end)


def periods_of(times: np.ndarray, parts: np.ndarray) -> list[list[float]]:
    own = (times[(parts == part) & ~np.isnan(times)] for part in range(3))
    return [[float(each.min()), float(each.max())] if len(each) else [] for each in own]


def require_order(times: np.ndarray, parts: np.ndarray) -> None:
    for part, name in (1, "validation"), (2, "test"):
        before = times[(parts >= 0) & (parts < part)].max(initial=-np.inf)
        if (is_early := (parts == part) & (times < before)).any():
            raise InputError(
                f"--time and --split-column clash: row {is_early.argmax() + 1} is in the {name} "
                "part, but comes before a row of an earlier part"
            )


def _known_in_time(
    times: np.ndarray, is_labelled: np.ndarray, parts: np.ndarray, wait: float
) -> np.ndarray:
    """Without the rows whose labels would not be known yet when the next part begins."""
    kept = parts.copy()
    for part, name in enumerate(("training", "validation")):
        start = times[is_labelled & (parts > part)].min(initial=np.inf)
        is_own = is_labelled & (parts == part)
        is_late = is_own & (times + wait > start)
        if is_own.any() and is_late.sum() == is_own.sum():
            raise InputError(
                f"with this --horizon and --label-delay, no {name} label is known by the time that "
                "the next part begins. Pass a longer history, or a --split-column with gaps."
            )
        if is_late.any():
            message = (
                "%d %s labels are left out, as they are known only after the next part begins."
            )
            log.info(message, is_late.sum(), name)
        kept[is_late] = -1
    return kept


def duration(given: Any, flag: str, clock: Quantity) -> float:
    """In the clock's unit, which for dates is the second."""
    text = f"{given.total_seconds():f}s" if isinstance(given, timedelta) else str(given)
    found = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?) ?([a-z]*)", text.strip().lower())
    number, unit = (float(found[1]), found[2]) if found else (np.nan, "")
    if flag == "--horizon" and number == 0:
        raise InputError(
            "--horizon must be above 0. For labels known at once, use --label-delay 0."
        )
    if not isinstance(clock, Date):
        if unit or not np.isfinite(number):
            raise InputError(
                f"{flag} {text}: the times are numbers, so pass a number in their unit"
            )
        return number
    sizes = [size for names, size in _SECONDS.items() if re.fullmatch(names, unit)]
    if number != 0 and not (sizes and np.isfinite(number)):
        raise InputError(
            f"{flag} {text}: the times are dates, so pass a length such as 90min, 12h, 30d or 2w"
        )
    return number * sum(sizes)
