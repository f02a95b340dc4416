"""How a model's tables were read, so that later tables are read in the same way."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...core.storage import Stored, Tensors, prefixed, section
from .columns.column import Column
from .columns.kinds import KINDS
from .columns.quantity import Quantity
from .options import TableOptions

# The options that a model applies to later tables.
REMEMBERED = ["id", "source", "target", "weight", "graph_id", "missing", "unknown_ids", "decimal"]
REMEMBERED += ["encoding", "type", "edge_type", "edge_label", "time", "bipartite"]
_LISTS = "node_columns", "edge_columns", "history_columns"
_CLOCKS = "clock", "node_clock"


@dataclass(frozen=True)
class Schema:
    options: TableOptions
    has_edges: bool = True
    has_header: bool = True  # in the table of nodes
    node_tables: list[str] = field(default_factory=list)  # their kinds, if there were several
    headers: dict[str, str] = field(default_factory=dict)  # the nodes' headers as written, by key
    node_columns: list[Column] = field(default_factory=list)
    edge_columns: list[Column] = field(default_factory=list)
    history_columns: list[Column] = field(default_factory=list)
    clock: Quantity | None = None  # the edges' column of times
    edge_classes: list[Any] = field(default_factory=list)  # later tables' labels are history too
    weight_unit: float = 1.0
    node_clock: Quantity | None = None
    is_as_of: bool = False  # each node sees the graph as it was at its own time
    # With --time: as in `Timeline`; and for links, how far ahead they are looked for.
    delay: float = 0.0
    until: float | None = None
    horizon: float | None = None
    periods: list[list[float]] = field(default_factory=list)  # each part's first and last time
    # For labels on nodes, so that later tables' labels can be used: their columns and their kind.
    label: list[str] = field(default_factory=list)
    task: str = "classes"
    split_column: str | None = None
    node_classes: list[Any] = field(default_factory=list)

    def stored(self) -> Stored:
        tensors: Tensors = {}

        stored = partial(stored_column, tensors=tensors)
        header: dict[str, Any] = vars(self) | {
            "options": {n: getattr(self.options, n) for n in REMEMBERED}
        }
        for name in _CLOCKS:
            header[name] = header[name] and stored(header[name], name)
        for name in _LISTS:
            header[name] = [stored(each, f"{name}.{i}") for i, each in enumerate(header[name])]
        return header, tensors

    @staticmethod
    def restored(header: dict[str, Any], tensors: Tensors) -> "Schema":
        restored = partial(restored_column, tensors=tensors)
        header = header | {"options": TableOptions(**header["options"])}
        for name in _CLOCKS:
            header[name] = header.get(name) and restored(header[name], name)
        for name in _LISTS:
            header[name] = [restored(each, f"{name}.{i}") for i, each in enumerate(header[name])]
        return Schema(**header)


def stored_column(column: Column, place: str, tensors: Tensors) -> dict[str, Any]:
    """Its own tensors are added to `tensors`."""
    fields = {"kind": column.kind, **vars(column)}
    tensors.update(prefixed(place, fields.pop("tensors", {})))  # type: ignore[arg-type]
    return fields


def restored_column(fields: dict[str, Any], place: str, tensors: Tensors) -> Any:
    fields = fields | ({"tensors": own} if (own := section(tensors, place)) else {})
    return {each.kind: each for each in KINDS}[fields.pop("kind")](**fields)
