"""What the names of tables and columns tell."""

import re

from ...errors import InputError
from ..tables.table import Table, key

_KEY_WORDS = {"id", "key", "code", "no", "number", "uuid", "sku", "fk"}
_OVERWRITTEN = {"last", "latest", "updated", "update", "modified", "current", "recent"}


def words(table: Table, column: str) -> list[str]:
    """Of driverId, driver_id and "Driver ID" alike."""
    header = re.sub(r"(?<=[a-z\d])(?=[A-Z])", " ", table.headers.get(column, column))
    return re.findall(r"[^\W_]+", header.casefold())


def is_key_like(table: Table, column: str) -> bool:
    return bool(_KEY_WORDS & set(words(table, column)[-1:]))


def is_overwritten(table: Table, column: str) -> bool:
    """A column such as last_login holds today's value, which tells of all the time before."""
    return bool(_OVERWRITTEN & set(words(table, column)))


def stems(name: str) -> set[str]:
    """How one row of this table may be called: tbl_order_items gives orderitem, among others."""
    parts = re.findall(r"[^\W_]+", name)
    parts = [each for each in parts if each not in ("tbl", "dim", "fact", "dataset")] or parts
    whole = "".join(parts)
    endings = {"s": "", "es": "", "ies": "y", "people": "person", "": ""}
    return {whole.removesuffix(end) + new for end, new in endings.items() if whole.endswith(end)}


def named_column(text: str, tables: dict[str, Table], flag: str) -> tuple[str, str]:
    """From TABLE.COLUMN, either of which may hold dots."""
    for name, table in tables.items():
        if key(text).startswith(f"{name}."):
            return name, table.find(key(text)[len(name) + 1 :], flag)
    raise InputError(f"{flag} {text}: pass TABLE.COLUMN, where the tables are {list(tables)}")
