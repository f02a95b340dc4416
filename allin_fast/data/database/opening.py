"""Opening a database: a folder of tables, an SQLite file, or a dict of frames."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ...core.progress import progress
from ...errors import InputError
from ..tables.files import open_table
from ..tables.table import Table, key

QUESTIONS = "questions"  # the name that flags know that table by
_SUFFIXES = {".csv", ".tsv", ".parquet", ".pq", ".xlsx"}
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
# A key of several columns has several rows, and is left to its names.
_KEYS = """SELECT "from", "table", "to" FROM pragma_foreign_key_list(?)
    GROUP BY id HAVING count(*) = 1"""


class Link(NamedTuple):
    """A foreign key: `column` of `table` holds values of `key` in `parent`."""

    table: str
    column: str
    parent: str
    key: str

    def __str__(self) -> str:
        return f"{self.table}.{self.column}={self.parent}.{self.key}"


def open_database(
    source: Any, questions: Any, encodings: list[str]
) -> tuple[dict[str, Table], list[Link]]:
    """The tables by name, and the links that the database declares."""
    declared: list[Link] = []
    if isinstance(source, Mapping):
        sources = list(source.items())
    elif not isinstance(source, str | PathLike):
        raise InputError("the database must be a folder, an SQLite file or a dict of frames")
    elif (path := Path(source).expanduser()).is_dir():
        own = Path(questions).expanduser() if isinstance(questions, str | PathLike) else None
        files = [each for each in sorted(path.iterdir()) if _is_table(each)]
        files = [each for each in files if not (own and own.exists() and each.samefile(own))]
        sources = [(each.name[: -len(_suffix(each))], each) for each in files]
    else:
        sources, declared = _from_sqlite(path)
    tables: dict[str, Table] = {}
    for name, each in progress(sources, "reading the database", "table"):
        if key(name) in tables or key(name) == QUESTIONS:
            hint = "which is the name of --questions" if key(name) == QUESTIONS else "twice"
            raise InputError(f"the database has a table called {name!r}, {hint}. Rename it.")
        table = open_table(each, "nodes", set(), encodings)
        tables[key(name)] = table if isinstance(each, str | PathLike) else replace(table, name=name)
    if not tables:
        raise InputError(
            f"the database has no tables. A folder's are {', '.join(sorted(_SUFFIXES))}"
        )
    return dict(sorted(tables.items())), declared


def _suffix(path: Path) -> str:
    """With that of its packing, as in .csv.gz."""
    is_packed = path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst", ".zip")
    return "".join(path.suffixes[-1 - is_packed :])


def _is_table(path: Path) -> bool:
    is_hidden = path.name.startswith((".", "~$"))  # macOS and Excel leave such files
    return not is_hidden and "." + _suffix(path).lower()[1:].split(".")[0] in _SUFFIXES


def _from_sqlite(path: Path) -> tuple[list[tuple[str, Any]], list[Link]]:
    if not path.is_file():
        raise InputError(f"--database {path}: there is no such folder or file")
    frames, links = [], []
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as opened:
            for (name,) in opened.execute(_TABLES).fetchall():
                query = 'SELECT * FROM "{}"'.format(name.replace('"', '""'))
                frames.append((name, pd.read_sql(query, opened, dtype_backend="numpy_nullable")))
                for column, parent, to in opened.execute(_KEYS, [name]).fetchall():
                    primary = opened.execute(
                        "SELECT name FROM pragma_table_info(?) WHERE pk", [parent]
                    )
                    if to := to or (primary.fetchone() or [None])[0]:
                        links.append(Link(*map(key, (name, column, parent, to))))
    except (sqlite3.Error, pd.errors.DatabaseError) as error:
        raise InputError(f"{path} is no folder, and cannot be read as SQLite: {error}") from error
    return frames, links
