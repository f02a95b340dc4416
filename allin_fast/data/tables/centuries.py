"""Which century years of two digits are in, whatever today's date."""

import numpy as np

_USUAL_YEAR = 1990  # so a column is centred between 1945 and 2035, unless more is known
_FURTHEST = 45  # years from where it is expected; any further, and the next century is as likely
_NARROWEST_GAP = 5  # years; a column with no such gap may well span more than a century


def full_years(years: np.ndarray, near: float | None) -> np.ndarray | None:
    """The years as one block around the year `near`, or None if they can be read two ways.

    They lie on a circle, on which 00 follows 99. It is cut at its widest gap.
    """
    expected, distinct = _USUAL_YEAR if near is None else near, np.unique(years)
    gaps = np.diff(distinct, prepend=distinct[-1] - 100)
    if gaps.max() < _NARROWEST_GAP:
        return None
    is_wide = gaps > gaps.max() / 2
    if is_wide.sum() == 1:
        block = np.where(years < distinct[gaps.argmax()], years + 100, years)
        block += 100 * round((expected - np.median(block)) / 100)
        return block if abs(np.median(block) - expected) <= _FURTHEST else None
    # Few and scattered years have several wide gaps, so each year is put nearest by itself.
    block = years + 100 * np.round((expected - years) / 100).astype(int)
    is_cut_at_gap = is_wide[distinct == block.min() % 100].all()
    # A model will read the same years around their median, and must then get the same block.
    is_stable = near is not None or np.abs(block - np.median(block)).max() < 49
    return block if is_cut_at_gap and is_stable else None
