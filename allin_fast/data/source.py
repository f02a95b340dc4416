"""The flags that name a dataset. Imports no torch, so that --help is quick."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import tyro

from ..errors import InputError
from .tables.options import TableOptions

if TYPE_CHECKING:
    from .dataset import Dataset
    from .tables.schema import Schema

_OF_FIT = ["label", "split_column", "history", "features", "ignore", "categorical", "keep", "text"]
_OF_FIT += ["text_model", "horizon", "label_delay", "link", "table_time", "timeless"]


@dataclass(frozen=True)
class Source:
    """The data."""

    dataset: str | None = None
    """A dataset of OGB or PyG, such as ogbn-arxiv, cora or ogbg-molhiv."""
    root: Path = Path("dataset")
    """Where datasets are kept. A missing one is downloaded."""
    graph: Path | None = None
    """An .npz file with edge_index, and optionally x, y, train_mask, val_mask and test_mask."""
    nodes: tyro.conf.UseAppendAction[tuple[Path, ...]] = ()
    """A table with a row for each node: CSV, TSV, Parquet or xlsx. Or one for each kind of node."""
    edges: Path | None = None
    """A table with a row for each edge, an edge list, or a .mtx, .graphml, .gml or .gexf file."""
    pairs: Path | None = None
    """A table of pairs of nodes, for `predict` with a model of links or of edge labels."""
    database: Path | None = None
    """A folder of linked tables, or an SQLite file, for `transfer` to forecast from."""
    questions: Path | None = None
    """For a --database: a table with a key, a --time and a --label for each prediction."""
    tables: TableOptions = field(default_factory=TableOptions)

    @property
    def level(self) -> str:
        """What the flags alone tell: "edge", "link", or else "node", also for graphs."""
        if self.database is not None:
            return "question"
        if self.tables.edge_label is not None:
            return "edge"
        return "link" if (self.dataset or "").lower().startswith("ogbl") else "node"

    @property
    def files(self) -> list[Path]:
        given = self.graph, *self.nodes, self.edges, self.pairs, self.database, self.questions
        return [path for path in given if path]

    def notice_unused_root(self) -> None:
        if self.dataset is None and self.root != Source.root:
            logging.getLogger(__name__).warning("No effect without --dataset: --root.")

    def read(
        self, with_features: bool, task: str | None = None, schema: "Schema | None" = None
    ) -> "Dataset":
        """`task` says how to read the user's labels, and a model's `schema` the tables."""
        from .tables.graph_files import is_graph_file

        if schema is not None:
            self.tables.notice("on a saved model", *_OF_FIT)
        if self.database or self.questions:
            from .database.reading import read_questions
            from .tables.reading import tables_of

            if self.dataset or self.graph:
                raise InputError("--dataset and --graph cannot be used with --database")
            names = "nodes", "edges", "pairs", "database", "questions"
            tables = tables_of(self.tables, **{name: getattr(self, name) for name in names})
            return read_questions(tables, with_features, task, schema)
        is_array = self.graph is not None and not is_graph_file(self.graph)
        has_tables = bool(self.edges or (self.nodes and (is_array or not self.graph)))
        if [bool(self.dataset), bool(self.graph), has_tables].count(True) != 1:
            raise InputError("pass one of --dataset NAME, --graph FILE, and --nodes or --edges")
        if self.pairs is not None and task != "none":
            raise InputError("--pairs is for `predict`")
        if self.dataset is None and not is_array:
            from .tables.reading import read_tables, tables_of

            files = {
                "nodes": list(self.nodes),
                "edges": self.edges or self.graph,
                "pairs": self.pairs,
            }
            return read_tables(tables_of(self.tables, **files), with_features, task, schema)
        if self.pairs is None:
            return self._read_arrays(with_features, task, self.tables)
        from .tables.node_lists import read_pairs

        of_pairs = {name: getattr(TableOptions, name) for name in ("source", "target", "encoding")}
        dataset = self._read_arrays(with_features, task, replace(self.tables, **of_pairs))
        return dataset.unlabelled(dataset.graph, read_pairs(self.pairs, dataset.graph, self.tables))

    def _read_arrays(
        self, with_features: bool, task: str | None, unused: TableOptions
    ) -> "Dataset":
        is_fitted = self.graph is not None and task not in ("link", "none")
        if flags := [flag for flag in unused.given() if not (is_fitted and flag == "--keep")]:
            raise InputError(f"{', '.join(flags)}: the flags for tables need --nodes or --edges")
        from .leaks import without_copies
        from .readers.catalogue import read_dataset
        from .readers.npz import read_npz

        if self.graph is not None:
            dataset = read_npz(self.graph.expanduser(), with_features, task)
            return without_copies(dataset, self.tables.keep) if is_fitted else dataset
        if task not in (None, "link", "none"):
            raise InputError(
                f"--task {task} is for your own data: a public dataset has its own task"
            )
        return read_dataset(str(self.dataset), self.root.expanduser(), with_features)
