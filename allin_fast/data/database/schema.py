"""How a model's database was read, so that a later one is read in the same way."""

from dataclasses import dataclass, field
from typing import Any

from ...core.storage import Stored, Tensors
from ..tables.columns.quantity import Quantity
from ..tables.schema import Schema, restored_column, stored_column
from .opening import Link
from .values import Encoding


@dataclass(frozen=True)
class DatabaseSchema(Schema):
    """`clock` is the questions' own, and `horizon` is the unit of the windows of time."""

    links: list[Link] = field(default_factory=list)
    clocks: dict[str, Quantity] = field(default_factory=dict)  # of the tables that have times
    encodings: dict[str, Encoding] = field(default_factory=dict)  # of all that questions reach

    def stored(self) -> Stored:
        header, tensors = super().stored()
        header["clocks"] = {n: stored_column(c, "clocks", tensors) for n, c in self.clocks.items()}
        header["encodings"] = {
            name: (
                [stored_column(c, f"tables.{t}.{i}", tensors) for i, c in enumerate(each.columns)],
                each.usual,
            )
            for t, (name, each) in enumerate(self.encodings.items())
        }
        header["encodings"] = list(header["encodings"].items())  # in this order
        return header, tensors

    @staticmethod
    def restored(header: dict[str, Any], tensors: Tensors) -> "DatabaseSchema":
        header = dict(header)
        links, clocks, listed = (header.pop(name) for name in ("links", "clocks", "encodings"))
        encodings = {
            name: Encoding(
                [restored_column(c, f"tables.{t}.{i}", tensors) for i, c in enumerate(columns)],
                usual,
            )
            for t, (name, (columns, usual)) in enumerate(listed)
        }
        return DatabaseSchema(
            **vars(Schema.restored(header, tensors)),
            links=[Link(*each) for each in links],
            clocks={
                name: restored_column(each, "clocks", tensors) for name, each in clocks.items()
            },
            encodings=encodings,
        )
