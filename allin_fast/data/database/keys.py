"""Finding the foreign keys: those that are declared or passed, and those that names tell."""

from functools import cache

import numpy as np
import pandas as pd

from ...errors import InputError
from ..tables.table import Table, rows_of
from .names import is_key_like, is_overwritten, named_column, stems, words
from .opening import QUESTIONS, Link

_SAMPLE = 2000  # a table's first keys, which tell whether they are another's
# These name a row by its part in an event, and not by its table.
_ROLES = {"sender", "receiver", "recipient", "buyer", "seller", "author", "owner", "source"}
_ROLES |= {"target", "from", "to", "src", "dst", "parent", "manager", "payer", "payee", "home"}
_ROLES |= {"away", "winner", "loser", "follower", "followee", "origin", "destination"}


def keys_of(table: Table, column: str) -> pd.Series:
    return table.codes(table.find(column, "a key of the database"))


def parent_rows(link: Link, table: Table, parent: Table) -> np.ndarray:
    """For each row, that of its parent; −1 if the key is empty, and −2 if no row has it."""
    own, theirs = keys_of(table, link.column), keys_of(parent, link.key)
    problem = f"is there twice, so {link.table}.{link.column} cannot refer to it"
    parent.refuse(link.key, theirs.duplicated() & (theirs != ""), problem)
    rows = rows_of(own, theirs)
    return np.where(own == "", -1, np.where(rows < 0, -2, rows))


def find_links(
    tables: dict[str, Table],
    declared: list[Link],
    passed: tuple[str, ...],
    ignored: set[tuple[str, str]],
) -> list[Link]:
    found = {each[:2]: each for each in declared if each.table in tables and each.parent in tables}
    found = {at: each for at, each in found.items() if at not in ignored}
    for text in passed:
        own, sign, theirs = text.partition("=")
        if not sign:
            raise InputError(f"--link {text}: pass TABLE.COLUMN=TABLE.COLUMN")
        link = Link(*named_column(own, tables, "--link"), *named_column(theirs, tables, "--link"))
        if link.parent == QUESTIONS or link[:2] == link[2:]:
            raise InputError(f"--link {text}: the second column must be another table's key")
        found[link[:2]] = link
    guesser, given = _Guesser(tables), set(found.values())
    for name, table in tables.items():
        for column in sorted(table.columns):
            if (name, column) in found or (name, column) in ignored:
                continue
            if (guessed := guesser.link(name, column)) and guessed[2:] + guessed[:2] not in given:
                found[name, column] = guessed
    links = sorted(found.values())
    return [
        each
        for each in links
        if each.table == QUESTIONS or not is_overwritten(tables[each.table], each.column)
    ]


class _Guesser:
    def __init__(self, tables: dict[str, Table]) -> None:
        self.tables, self.parents = tables, [name for name in tables if name != QUESTIONS]
        self.is_unique = cache(self._is_unique)

    def link(self, name: str, column: str) -> Link | None:
        table = self.tables[name]
        said, is_key = words(table, column), is_key_like(table, column)
        if name != QUESTIONS and column in self._own_keys(name):
            return None
        # user, user_id and referring_user_id all name the table users.
        stem = said[: len(said) - is_key]
        tails = {"".join(stem[i:]) for i in range(len(stem) if is_key else 1)}
        tails |= {column.removesuffix("id")}
        named = [each for each in self.parents if stems(each) & tails]
        exact = [each for each in named if "".join(stem) in stems(each)]
        options = [
            Link(name, column, p, k) for p in exact or named for k in self._keys_for(p, column)
        ]
        options = [each for each in options if each[:2] != each[2:]]
        if options and (is_key or any(map(self._share, options))):
            return self._only([each for each in options if self._share(each) > 0], options)
        if not is_key and not _ROLES & set(said):
            return None
        alike = [Link(name, column, p, column) for p in self.parents if p != name]
        alike = [each for each in alike if column in self.tables[each.parent].columns]
        if column != "id" or name == QUESTIONS:
            alike = [
                each for each in alike if self.is_unique(*each[2:]) and self._share(each) > 0.5
            ]
            if alike and name != QUESTIONS and self.is_unique(name, column):
                # Tables with a row each for the same things: all refer to the longest.
                sizes = {
                    each: len(self.tables[each]) for each in (name, *(a.parent for a in alike))
                }
                first = min(sizes, key=lambda each: (-sizes[each], each))
                return None if first == name else Link(name, column, first, column)
            if alike:
                return self._only([a for a in alike if not self._refers_on(a, alike)], alike)
        if name != QUESTIONS and not _ROLES & set(said):
            return None
        holding = [Link(name, column, p, k) for p in self.parents for k in self._own_keys(p)[:1]]
        holding = [
            each for each in holding if self._share(each) > 0.95 and self.is_unique(*each[2:])
        ]
        return self._only(holding, holding) if holding else None

    def _refers_on(self, link: Link, others: list[Link]) -> bool:
        return link.column != "id" and self.link(link.parent, link.key) in [
            Link(link.parent, link.key, *each[2:]) for each in others
        ]

    def _own_keys(self, name: str) -> list[str]:
        """The columns that by their names are this table's own key."""
        table = self.tables[name]
        names = {
            stem + end for stem in stems(name) for end in ("id", "key", "code", "no", "number")
        }
        found = [each for each in sorted(table.columns) if "".join(words(table, each)) in names]
        return ["id"] * ("id" in table.columns) + sorted(found, key=lambda each: each[-2:] != "id")

    def _keys_for(self, parent: str, column: str) -> list[str]:
        columns, own = self.tables[parent].columns, self._own_keys(parent)
        ending = [each for each in own if column.endswith(each)]
        return (
            [column]
            if column in columns and self.is_unique(parent, column)
            else (ending or own)[:1]
        )

    def _is_unique(self, name: str, column: str) -> bool:
        keys = keys_of(self.tables[name], column)
        return bool(keys[keys != ""].is_unique)

    def _share(self, link: Link) -> float:
        """Of the column's keys, that the parent has."""
        own = keys_of(self.tables[link.table], link.column)
        own = own[own != ""][:_SAMPLE]
        found = rows_of(own, keys_of(self.tables[link.parent], link.key)) >= 0
        return float(found.mean()) if len(own) else 1.0

    @staticmethod
    def _only(likely: list[Link], candidates: list[Link]) -> Link:
        if len(likely) == 1:
            return likely[0]
        first, choices = (
            candidates[0],
            " or ".join(f"--link {each}" for each in likely or candidates),
        )
        problem = (
            "could refer to several tables"
            if likely
            else "has none of the keys that its name suggests"
        )
        raise InputError(
            f"{first.table}.{first.column} {problem}. Pass {choices}; or if it is no key, "
            f"--ignore {first.table}.{first.column}."
        )
