"""Opening the tables of nodes, edges and pairs, and finding the columns of the edges' ends."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from ...errors import InputError
from .files import open_table
from .graph_files import is_graph_file, read_graph_file
from .node_ids import end_columns
from .node_tables import by_place, joined, lacks_header
from .options import TableOptions, Tables
from .schema import REMEMBERED, Schema
from .table import Table, key

log = logging.getLogger(__name__)


def open_tables(
    tables: Tables, encodings: list[str], saved: Schema | None
) -> tuple[Table | None, Table, list[str], Tables, Schema]:
    """Nodes, edges, the edges' ends, options with places resolved, and a schema with no columns."""
    given, edges = tables.nodes, tables.edges
    sources = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    if is_graph_file(edges):
        own, edges = read_graph_file(Path(str(edges)).expanduser(), tables.edge_label is None)
        sources = sources or [own]
    if edges is None and not sources:
        raise InputError("Tables needs nodes, edges or both")
    if edges is None:
        if saved is None or saved.has_edges:
            log.warning("There are no edges, so only the nodes' own features are used.")
        edges = pd.DataFrame(columns=[tables.source or "source", tables.target or "target"])
    if saved is None:
        has_header = len(sources) != 1 or not lacks_header(sources[0], tables, encodings)
    else:
        has_header = saved.has_header
    parts = [
        open_table(each, "nodes", {key(tables.id or "id")}, encodings, has_header)
        for each in sources
    ]
    nodes = parts[0] if parts else None
    if nodes is not None and not has_header:
        tables = by_place(nodes, tables)
    kinds = [] if saved is None else saved.node_tables
    if kinds or len(parts) > 1:
        nodes, kinds = joined(parts, tables, kinds or None)
    options = TableOptions(**{name: getattr(tables, name) for name in REMEMBERED})
    schema = saved or Schema(options, tables.edges is not None, has_header, kinds)
    return nodes, *open_edges(edges, "edges", nodes, tables, encodings), tables, schema


def open_edges(
    source: Any, role: str, nodes: Table | None, tables: Tables, encodings: list[str]
) -> tuple[Table, list[str]]:
    expected = {key(tables.source or "source"), key(tables.target or "target")}
    return end_columns(open_table(source, role, expected, encodings), nodes, tables)
