"""Lists in messages to the user."""

from collections.abc import Sequence


def abridged(items: Sequence[str], most: int) -> str:
    """The first `most` items, and how many are left out."""
    shown = ", ".join(items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"
