"""Text files without the usual commas or header, rewritten as tables with the same line numbers.

No library tells these forms apart: csv.Sniffer knows neither comments nor runs of spaces, and
networkx must be told the form. Every pattern here takes time in proportion to a line's length.
"""

import ast
import csv
import io
import re

from ...core.limits import MOST_ROW_BYTES
from ...errors import InputError

_SAMPLED_LINES = 50
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
_WITH_ATTRIBUTES = re.compile(r"([^\s,;]+)[\s,;]([^\s,;]+)[\s,;](\{.*\})")
_LIKE_NETWORKX = re.compile(r"\S \S+ \{['}]|^[^\s,;]+[\s,;][^\s,;]+[\s,;]\{['}]")
_EDGE_COLUMNS = "source", "target", "weight", "time"  # as in KONECT


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def as_table(name: str, text: str, is_edges: bool) -> tuple[str, list[str] | None]:
    """The text, with tabs if it had spaces and with leading comments blank; and the header of an
    edge list that has none."""
    text = text if "\n" in text else text.replace("\r", "\n")
    if (start := re.search(r"(?m)^[ \t]*(?:[^ \t\r\n#%]|\r[^\n])", text)) is None:
        return text, None
    comments, body = text[: start.start()], text[start.start() :]
    sample = body[:MOST_ROW_BYTES].split("\n", _SAMPLED_LINES)[:_SAMPLED_LINES]
    if not (lines := [line.strip() for line in sample if line.strip()]):
        return text, None
    blank = "\n" * comments.count("\n")
    has_attributes = sum(bool(_LIKE_NETWORKX.search(line)) for line in lines) > len(lines) / 2
    if is_edges and has_attributes and "source" not in lines[0].lower().partition("{")[0]:
        return _from_networkx(name, blank + body)
    if any(mark in line for line in lines for mark in ',;"'):
        return text, None
    has_tabs = all("\t" in line for line in lines)
    widths = {len(line.split("\t" if has_tabs else None)) for line in lines[:-1] or lines}
    if len(widths) > 1 or widths == {1}:
        return text, None
    if re.search(r"^#\S", comments, re.MULTILINE) and not lines[0][0].isdigit():
        blank, body = "", text  # those are ids, such as hashtags
    if not has_tabs:
        body = re.sub(r"(?m)^\t|\t(?=\r?$)", "", re.sub(r"[ \t]+", "\t", body))
    first = lines[0].split("\t" if has_tabs else None)
    if is_edges and all(map(is_number, first[2:] or first)) and first[0].lower() != "source":
        extra = (f"column {i}" for i in range(len(_EDGE_COLUMNS), len(first)))
        return blank + body, [*_EDGE_COLUMNS[: len(first)], *extra]
    return blank + body, None


def _from_networkx(name: str, text: str) -> tuple[str, list[str]]:
    """Lines such as: 0 18 {'weight': 2, 'kind': 'a'}"""
    rows: list[dict[str, object]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            rows.append({})
            continue
        try:
            source, target, attributes = _WITH_ATTRIBUTES.fullmatch(line.strip()).groups()  # type: ignore[union-attr]
            plain = re.sub(r"\bnp\.\w+\(([^()]*)\)", r"\1", attributes)  # NumPy 2's repr
            found = {str(key): value for key, value in ast.literal_eval(plain).items()}
        except (AttributeError, ValueError, SyntaxError, MemoryError, RecursionError) as error:
            raise InputError(f"{name}, line {number}: {line[:80]!r} is not an edge") from error
        rows.append(found | {"source": source, "target": target})
    header = list(dict.fromkeys(["source", "target", *(key for row in rows for key in row)]))
    csv.DictWriter(out := io.StringIO(), header, delimiter="\t").writerows(rows)
    return out.getvalue(), header
