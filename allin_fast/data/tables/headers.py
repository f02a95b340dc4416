"""Finding the header among the first rows of a file, below any title."""

from .edge_lists import is_number
from .table import key

TOP_ROWS = 50  # the header is among these


def find_header(rows: list[list[str]], expected: set[str]) -> tuple[tuple[bool, int], int]:
    """How well it fits, and its index: the first row that has the expected names, or else the
    first that is about as full as any."""
    counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    named = next((i for i, row in enumerate(rows) if expected <= set(map(key, row))), None)
    full = next((i for i, count in enumerate(counts) if count > max(counts) / 2), 0)
    at = full if named is None else named
    return (named is not None, sum(len(row) == len(rows[at]) > 1 for row in rows)), at


def looks_like_data(header: list[str], expected: set[str]) -> bool:
    is_usable = expected <= set(map(key, header)) and len(set(header)) == len(header)
    return not is_usable and sum(map(is_number, header)) > len(header) / 2 > 1


def count_titles(rows: list[list[str]]) -> int:
    """How many rows come first that hold one cell of text, in a file that has no header."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    count = next((i for i, cells in enumerate(filled) if len(cells) > 1 or is_number(cells[0])), 0)
    return count if len(filled[count]) > 2 else 0
