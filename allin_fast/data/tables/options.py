"""How to read tables, as flags and from Python. Imports no torch, so that --help is quick."""

import logging
from dataclasses import InitVar, dataclass, fields
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import tyro

from ...errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    TableSource: TypeAlias = pd.DataFrame | str | PathLike[str] | Any  # any frame with Arrow data

GRAPH_FILES = ".mtx", ".graphml", ".gml", ".gexf"
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read the tables. A saved model remembers these."""

    id: str | None = None
    """The nodes' column of ids, if it is not called id. With no header, its place from 0."""
    label: tuple[str, ...] = ()
    """The column to predict, or several of numbers or of 0 and 1. Empty cells are unlabelled."""
    edge_label: str | None = None
    """A column of the edges to predict, for `transfer`. Empty cells are unlabelled."""
    time: str | None = None
    """A column of dates or numbers. The split is by it, and nothing sees a later row."""
    horizon: str | None = None
    """How far a label or a link looks ahead, such as 30d; or a number, where times are numbers."""
    label_delay: str | None = None
    """How long after that a label is known. 0 says at once. With neither, labels count as late."""
    link: tuple[str, ...] = ()
    """Foreign keys of a --database that their names do not tell, as TABLE.COLUMN=TABLE.COLUMN."""
    table_time: tuple[str, ...] = ()
    """The column that has a table's times, as TABLE.COLUMN, where it is not found."""
    timeless: tuple[str, ...] = ()
    """Tables of a --database whose rows were always there, whatever dates they have."""
    history: tuple[str, ...] = ()
    """Columns that come with an --edge-label, and so may tell only of other edges."""
    bipartite: Annotated[bool | None, tyro.conf.DisallowNone] = None
    """Whether user 1 and item 1 are two nodes. Otherwise the headers and the edges must tell."""
    source: str | None = None
    """The column where edges begin. Otherwise source, or the first of only two."""
    target: str | None = None
    """The column where edges end. Otherwise target, or the second of only two."""
    weight: str | None = None
    """A column of edge weights, none below 0. The edges' other columns are features."""
    graph_id: str | None = None
    """The column that tells many graphs apart. Labels then belong to graphs."""
    split_column: str | None = None
    """A column of train, valid and test. Otherwise a seeded split is made."""
    features: tuple[str, ...] = ()
    """Use only these columns as features, even if they look like ids or text."""
    ignore: tuple[str, ...] = ()
    """Leave these columns out."""
    keep: tuple[str, ...] = ()
    """Use these columns even though they copy the label. For arrays, give their numbers."""
    categorical: tuple[str, ...] = ()
    """Read these columns as categories, even if they hold numbers."""
    text: tuple[str, ...] = ()
    """Read these columns as text, even if they look like ids or categories."""
    text_model: str | None = None
    """A sentence-transformers model to encode text with, in place of its words' frequencies."""
    type: str | None = None
    """The column that names each node's kind. Only kinds that have labels get predictions."""
    edge_type: str | None = None
    """The column that names each edge's kind. Neighbours are also averaged by kind."""
    missing: tuple[str, ...] = ()
    """More words for a missing feature or label. With "", a label such as NA is a class."""
    unknown_ids: Literal["add", "drop"] | None = None
    """For an edge to an id that the nodes lack: add the node, or drop the edge."""
    encoding: str = "utf-8"
    """Of text files without a byte order mark, such as cp1252."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where 1,234 could be read both ways."""
    date_order: Literal["day", "month"] | None = None
    """Which comes first, where 01/02/2024 could be read both ways."""

    def __post_init__(self) -> None:
        for name in (
            "label",
            "features",
            "ignore",
            "keep",
            "categorical",
            "text",
            "missing",
            "history",
            "link",
            "table_time",
            "timeless",
        ):
            value = getattr(self, name)
            object.__setattr__(self, name, (value,) if isinstance(value, str) else tuple(value))

    def given(self, *names: str) -> list[str]:
        """The flags that are set, among these or among all."""
        names = names or tuple(each.name for each in fields(TableOptions))
        changed = (name for name in names if getattr(self, name) != getattr(TableOptions, name))
        flags = (("no_" if getattr(self, name) is False else "") + name for name in changed)
        return [f"--{flag.replace('_', '-')}" for flag in flags]

    def notice(self, reason: str, *names: str) -> None:
        """Warns of those that are set, where they change nothing."""
        if flags := self.given(*names):
            log.warning("No effect %s: %s.", reason, ", ".join(flags))


@dataclass(frozen=True, kw_only=True)
class Tables(TableOptions):
    """Frames of pandas or polars, or files. The other arguments are those of the commands' flags.

    Args:
        edges: A row for each edge, or a networkx graph, which brings its nodes. Without it, the
            nodes' features alone are used.
        nodes: A row for each node, or a list with a table for each kind of node. Without it, the
            nodes are those that the edges name.
        pairs: For a model of links or of edge labels to score, with the edges' columns.
        database: A folder of tables, an SQLite file, or a dict of frames by their names.
        questions: For a database, a row for each prediction: a key, a time, and its label.
        no_bipartite: The same as `bipartite=False`.

    Examples:
        >>> nodes = pd.DataFrame({"id": range(30), "size": x[:, 0], "plan": ["a", "b"] * 15})
        >>> edges = pd.DataFrame(edge_index.T, columns=["source", "target"])
        >>> Transfer().fit(Tables(nodes=nodes, edges=edges, label="plan")).classes_.tolist()
        ['a', 'b']
    """

    edges: "TableSource | None" = None
    nodes: "TableSource | list[TableSource] | None" = None
    pairs: "TableSource | None" = None
    database: "str | PathLike[str] | dict[str, TableSource] | None" = None
    questions: "TableSource | None" = None
    no_bipartite: InitVar[bool] = False

    def __post_init__(self, no_bipartite: bool) -> None:  # type: ignore[override]
        if no_bipartite and self.bipartite:
            raise InputError("bipartite and no_bipartite exclude each other")
        if no_bipartite:
            object.__setattr__(self, "bipartite", False)
        super().__post_init__()
