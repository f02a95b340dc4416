"""Deciding how a database is read: its links, its times, and the columns that become features."""

import logging
from dataclasses import replace

import numpy as np

from ...errors import InputError
from ..labels import Labels
from ..tables.columns.quantity import Quantity
from ..tables.copies import copies_in
from ..tables.options import Tables
from ..tables.table import Table, key
from .clocks import find_clock, times_in
from .keys import find_links
from .names import is_key_like, named_column
from .opening import QUESTIONS, Link
from .schema import DatabaseSchema
from .timing import Timing
from .values import Encoding

_BY_COLUMN = "features", "ignore", "keep", "categorical", "text"
log = logging.getLogger(__name__)


def studied(
    schema: DatabaseSchema,
    tables: dict[str, Table],
    declared: list[Link],
    options: Tables,
    asked: np.ndarray,
    labels: Labels,
    end: float,
) -> tuple[DatabaseSchema, Timing]:
    """`asked` are the questions' times, and `end` is that of the training period."""
    answers = {key(each) for each in (*options.label, options.time, options.split_column) if each}
    ignore = tuple(each for each in options.ignore if key(each) not in tables)  # the columns
    tables = _used(tables, options)
    own = _by_table(tables, replace(options, ignore=ignore))
    ignored = {(name, each) for name in tables for each in own[name].ignore}
    links = find_links(tables, declared, options.link, ignored | {(QUESTIONS, a) for a in answers})
    tables, links = _within_reach(tables, links)
    times, clocks = {QUESTIONS: asked}, {}
    assert schema.clock is not None
    for name, column in _time_columns(tables, links, options, schema).items():
        times[name], clocks[name] = times_in(tables[name], column, options, schema.clock)
    timing = Timing(tables, links, times)
    _tell(tables, links, clocks, timing)

    encodings = {}
    for name, table in tables.items():
        taken = {each.column for each in links if each.table == name}
        taken |= {each.key for each in links if each.parent == name}
        taken |= answers if name == QUESTIONS else {clocks[name].name} if name in clocks else set()
        taken |= _copies(name, table, taken, own[name], labels, timing)
        if options.features and not own[name].features + own[name].text:
            taken = set(table.columns)
        encodings[name] = Encoding.fit(table.at(timing.rows_by(name, end)), taken, own[name])
    return replace(schema, links=links, clocks=clocks, encodings=encodings), timing


def _used(tables: dict[str, Table], options: Tables) -> dict[str, Table]:
    """Without those of --ignore, or more questions, whose labels would be seen too early."""
    used = {}
    for name, table in tables.items():
        if name != QUESTIONS and tables[QUESTIONS].columns.keys() <= table.columns.keys():
            log.warning("The table %r is left out, since it has the questions' columns.", name)
        elif name == QUESTIONS or name not in map(key, options.ignore):
            used[name] = table
    return used


def _by_table(tables: dict[str, Table], options: Tables) -> dict[str, Tables]:
    """A flag names TABLE.COLUMN, or a column of any table."""
    found: dict[str, dict[str, list[str]]] = {name: {} for name in tables}
    for flag in _BY_COLUMN:
        for text in getattr(options, flag):
            holders = [(name, key(text)) for name, t in tables.items() if key(text) in t.columns]
            for name, column in holders or [named_column(text, tables, f"--{flag}")]:
                found[name].setdefault(flag, []).append(column)
    return {
        name: replace(options, **{flag: own.get(flag, ()) for flag in _BY_COLUMN})  # type: ignore[arg-type]
        for name, own in found.items()
    }


def _within_reach(
    tables: dict[str, Table], links: list[Link]
) -> tuple[dict[str, Table], list[Link]]:
    reached = {each.parent for each in links if each.table == QUESTIONS}
    if not reached:
        raise InputError(
            f"no column of {tables[QUESTIONS].name} was found to be a table's key. Name one with "
            f"--link {QUESTIONS}.COLUMN=TABLE.COLUMN."
        )
    for _ in tables:
        reached |= {end for each in links if {*each[::2]} & reached for end in each[::2]}
    if apart := sorted(tables.keys() - reached):
        log.warning("No link leads to these tables, so they are not used: %s. See --link.", apart)
    kept = {name: table for name, table in tables.items() if name in reached}
    return kept, [each for each in links if each.table in kept]


def _time_columns(
    tables: dict[str, Table], links: list[Link], options: Tables, schema: DatabaseSchema
) -> dict[str, str]:
    named = dict(named_column(each, tables, "--table-time") for each in options.table_time)
    timeless = set(map(key, options.timeless))
    if wrong := timeless - (tables.keys() - named.keys() - {QUESTIONS}) | named.keys() & {
        QUESTIONS
    }:
        raise InputError(
            f"{wrong.pop()!r} cannot be --timeless or have a --table-time. Each of the tables "
            f"{list(tables)[:-1]} may have one of the two."
        )
    assert schema.clock is not None
    for name in sorted(tables.keys() - timeless - named.keys() - {QUESTIONS}):
        is_referred_to = any(each.parent == name for each in links)
        if column := find_clock(name, tables[name], options, schema.clock, is_referred_to):
            named[name] = column
    return dict(sorted(named.items()))


def _copies(
    name: str, table: Table, taken: set[str], options: Tables, labels: Labels, timing: Timing
) -> set[str]:
    """Among the columns of the questions, and of the rows that their keys name."""
    train = labels.splits[0].train.numpy()
    if name == QUESTIONS:
        return copies_in(table.at(train), taken, options, labels, [train])
    found = set()
    for link, rows in timing.parents.items():
        if link[::2] == (QUESTIONS, name) and len(known := train[rows[train] >= 0]):
            found |= copies_in(table.at(rows[known]), taken, options, labels, [known])
    return found


def _tell(
    tables: dict[str, Table], links: list[Link], clocks: dict[str, Quantity], timing: Timing
) -> None:
    log.info("keys:")
    for link in links:
        log.info("  %s", link)
    linked = {each[:2] for each in links} | {each[2:] for each in links}
    loose = [
        f"{name}.{column}"
        for name, table in tables.items()
        for column in sorted(table.columns)
        if is_key_like(table, column) and (name, column) not in linked
    ]
    if loose:
        log.info("  linked to nothing, unless you pass --link: %s", ", ".join(loose))
    log.info("times:")
    for name in sorted(tables.keys() - {QUESTIONS}):
        lent = " and ".join(timing.lenders.get(name, []))
        source = repr(clocks[name].name) if name in clocks else f"from {lent}" if lent else "none"
        log.info("  %-24s %s", name, source)
        if name not in timing.timed and any(each.table == name for each in links):
            log.warning("The table %r has no time, so every question sees all its rows.", name)
