"""How a model's tables were read, so that later tables are read in the same way."""

from dataclasses import dataclass, field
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

    def stored(self) -> Stored:
        tensors: Tensors = {}

        def stored(column: Column, place: str) -> dict[str, Any]:
            fields = {"kind": column.kind, **vars(column)}
            tensors.update(prefixed(place, fields.pop("tensors", {})))  # type: ignore[arg-type]
            return fields

        header: dict[str, Any] = vars(self) | {
            "options": {n: getattr(self.options, n) for n in REMEMBERED}
        }
        header["clock"] = self.clock and stored(self.clock, "clock")
        for name in _LISTS:
            header[name] = [stored(each, f"{name}.{i}") for i, each in enumerate(header[name])]
        return header, tensors

    @staticmethod
    def restored(header: dict[str, Any], tensors: Tensors) -> "Schema":
        def restored(fields: dict[str, Any], place: str) -> Column:
            fields = fields | ({"tensors": own} if (own := section(tensors, place)) else {})
            return {each.kind: each for each in KINDS}[fields.pop("kind")](**fields)

        header = header | {"options": TableOptions(**header["options"])}
        header["clock"] = header["clock"] and restored(header["clock"], "clock")
        for name in _LISTS:
            header[name] = [restored(each, f"{name}.{i}") for i, each in enumerate(header[name])]
        return Schema(**header)
