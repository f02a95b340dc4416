"""Tables that name nodes of a dataset that is already read: --sources, and --pairs for arrays."""

import logging
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..graph_data import GraphData
from .edge_lists import is_number
from .files import open_table
from .ids import normal_form
from .node_ids import end_columns, filled_text, rows_found
from .options import TableOptions
from .table import Table, as_text, key

log = logging.getLogger(__name__)


def read_pairs(source: Any, graph: GraphData, options: TableOptions) -> Tensor:
    """[2, P]"""
    expected = {key(options.source or "source"), key(options.target or "target")}
    table, ends = end_columns(
        open_table(source, "pairs", expected, [options.encoding]), None, options
    )
    return torch.stack([_nodes(table, end, _names(graph)) for end in ends])


def read_sources(source: Any, graph: GraphData, among: Tensor) -> tuple[Tensor, np.ndarray]:
    """The nodes in a column of sources or ids, or in the only one, which needs no header.

    An id that the graph lacks gets a number after its nodes. The second result names them all.
    """
    fitted = TableOptions() if graph.schema is None else graph.schema.options
    encodings = [TableOptions.encoding, fitted.encoding]
    headers = [key(name) for name in (fitted.source, fitted.id, "source", "id") if name]
    table, names = open_table(source, "nodes", {"source"}, encodings), _names(graph, among)
    columns = [name for name in table.columns if not name.startswith("unnamed: ")]
    found = [name for name in headers if name in columns] or columns
    if len(found) != 1 and found is columns:
        table.find("source", "--sources")
    first = next((cell.strip() for cell in table.header if key(cell) == found[0]), "")
    if found is columns and first and (is_number(first) or (names == first).any()):
        table = open_table(source, "nodes", set(), encodings, has_header=False)
        found = [name for name in table.columns if (table.text(name) != "").any()]
    elif found is columns and first:
        log.info("%s: its first row, %r, is no node, and is taken for a header.", table.name, first)
    if graph.nodes.ids is None:  # a row number can name nothing new
        return among[pd.unique(_nodes(table, found[0], names).numpy())], graph.nodes.names
    text = filled_text(table, found[0])
    rows = rows_found(names, text)
    numbers, new = pd.factorize(normal_form(text[rows < 0]))
    nodes, ids = among.numpy()[rows], graph.nodes.ids
    if len(new):
        message = "The graph lacks %d of the sources, such as %r, so they get what is popular now."
        log.warning(message, len(new), new[0])
        nodes[rows < 0] = graph.num_nodes + numbers
        is_whole = ids.dtype.kind in "iu" and new.str.fullmatch(r"-?[1-9]\d{0,17}|0").all()
        ids = np.concatenate([ids, new.to_numpy(object).astype(ids.dtype if is_whole else object)])
    return torch.from_numpy(pd.unique(nodes)), ids


def _names(graph: GraphData, among: Tensor | None = None) -> pd.Series:
    ids = graph.nodes.names
    return as_text(ids if among is None else ids[among.numpy()]).str.strip().str.normalize("NFC")


def _nodes(table: Table, column: str, names: pd.Series) -> Tensor:
    rows = rows_found(names, table.text(column))
    table.refuse(column, rows < 0, "is not the id of a node")
    return torch.from_numpy(rows)
