"""Edges as the rows of a task: their times, their split, and their labels."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...errors import InputError
from ..dataset import Dataset
from ..labels import EdgeLabels, History, Split
from ..links import HELD_SHARES
from ..splits import parts_by_time
from . import values
from .columns.column import Column
from .columns.kinds import choose_columns, encode
from .columns.quantity import Quantity
from .labels import classes_among, read_labels, read_parts
from .node_ids import Network, filled_text
from .options import TableOptions
from .schema import Schema
from .table import Table, key, without_point
from .timeline import Timeline, duration, periods_of, require_order
from .times import read_times

log = logging.getLogger(__name__)


@dataclass
class EdgeRows:
    """Each array has an entry for each row of the table of edges. All are None for other tasks."""

    times: np.ndarray | None = None
    clock: Quantity | None = None  # how they were read
    parts: np.ndarray | None = None
    labels: np.ndarray | None = None
    classes: tuple[Any, ...] = ()
    timing: dict[str, Any] = field(default_factory=dict)  # for the schema

    @staticmethod
    def of(
        edges: Table, options: TableOptions, task: str | None, saved: Schema | None
    ) -> "EdgeRows":
        rows = EdgeRows()
        if saved is not None:
            if saved.clock is not None and not (saved.is_as_of or saved.options.graph_id):
                rows.times, rows.clock = read_times(edges, options, saved.clock)
            if options.edge_label is not None:
                rows._read_labels(edges, options, "classes" if saved.edge_classes else "regression")
                rows._renumber_classes(edges, options, saved.edge_classes)
            return rows
        if task == "none" or (task != "link" and options.edge_label is None):
            return rows
        if options.edge_label is not None:
            rows._read_labels(edges, options, task)
        if options.split_column is not None:
            rows.parts = np.nan_to_num(read_parts(edges, options.split_column), nan=-1).astype(int)
        if options.time is not None:
            rows.times, rows.clock = read_times(edges, options)
            rows._split_by_time(options)
            assert rows.parts is not None
            rows.timing["periods"] = periods_of(rows.times, rows.parts)
        return rows

    @property
    def is_early(self) -> np.ndarray | None:
        """The rows from which columns may be learned, if time rules out the others."""
        return None if self.times is None or self.parts is None else self.parts == 0

    def history_columns(self, edges: Table, options: TableOptions, text_width: int) -> list[Column]:
        if self.labels is None or not options.history:
            return []
        names = {edges.find(header, "--history") for header in options.history}
        if both := names & {*map(key, options.ignore), key(options.edge_label)}:
            raise InputError(f"{both.pop()!r} cannot be --history, and --ignore or the label")
        log.info("Only as history:")
        only, others = replace(options, features=options.history), set(edges.columns) - names
        return choose_columns(edges, others, only, text_width, self.is_early)

    def refuse_earlier(self, pairs: Table, options: TableOptions) -> None:
        """A link model scores pairs from the whole graph."""
        if self.times is not None and key(options.time) in pairs.columns:
            times = read_times(pairs, options, self.clock)[0]
            problem = "is not after the last edge. Pass --edges only as they were before it."
            pairs.refuse(key(options.time), times <= self.times.max(initial=-np.inf), problem)

    def added_to(
        self,
        dataset: Dataset,
        edges: Table,
        is_kept: np.ndarray,
        pairs: Table | None,
        options: TableOptions,
    ) -> Dataset:
        """For labels on edges, the dataset's last edges are those of `pairs`."""
        times, parts = (
            None if each is None else torch.from_numpy(each[is_kept])
            for each in (self.times, self.parts)
        )
        graph = dataset.graph
        if self.labels is None:
            return replace(dataset, graph=graph.with_edges(time=times, part=parts))
        assert graph.schema is not None
        told = encode(edges, graph.schema.history_columns, options, len(edges))
        y, names = torch.from_numpy(self.labels[is_kept]), list(self.classes)
        is_told = np.zeros(len(edges), bool)
        for column in graph.schema.history_columns:
            is_told[values.present(edges, column.name, options).index] = True
        history = History(
            y, torch.from_numpy(told[is_kept]), torch.tensor(is_told[is_kept]), len(y)
        )
        about: dict[str, Any] = {"history": history, "names": names}
        if pairs is not None:
            if times is not None:
                times = torch.cat([times, torch.tensor(self._times_of(pairs, options))])
            about |= {
                "pairs": graph.edges.index[:, len(y) :],
                "row_numbers": torch.arange(len(pairs)),
            }
            return Dataset(graph.with_edges(time=times), EdgeLabels.none(len(pairs), **about))
        about |= {"pairs": graph.edges.index, "row_numbers": torch.tensor(np.flatnonzero(is_kept))}
        if parts is not None:
            about["splits"] = [Split.of(parts)]
        if names:
            labels = EdgeLabels(y.nan_to_num(-1).long(), **about)
        else:
            labels = EdgeLabels(y[:, None], "regression", "rmse", **about)
        return Dataset(graph.with_edges(time=times), labels)

    def _read_labels(self, edges: Table, options: TableOptions, task: str | None) -> None:
        name = edges.find(
            str(options.edge_label), "--edge-label, from which the model reads labels"
        )
        found = read_labels(edges, replace(options, label=(name,)), task)
        self.labels, self.classes = found.as_floats()[:, 0].numpy().copy(), tuple(found.names)

    def _renumber_classes(self, edges: Table, options: TableOptions, saved: list[Any]) -> None:
        if not saved:
            return
        assert self.labels is not None
        is_labelled, numbers = ~np.isnan(self.labels), classes_among(saved, list(self.classes))
        self.labels[is_labelled] = numbers[self.labels[is_labelled].astype(int)]
        problem = f"is none of the model's classes, {saved[:20]}"
        edges.refuse(key(options.edge_label), self.labels < 0, problem)
        self.classes = tuple(saved)

    def _split_by_time(self, options: TableOptions) -> None:
        times, clock = self.times, self.clock
        assert times is not None and clock is not None
        if self.labels is not None:
            found = Timeline.of(times, ~np.isnan(self.labels), self.parts, options, clock)
            self.parts, self.timing = found.parts, {"delay": found.delay, "until": found.until}
            return
        if options.horizon is not None:
            self.timing = {"horizon": duration(options.horizon, "--horizon", clock)}
        if self.parts is not None:  # the user's own
            require_order(times, self.parts)
        elif horizon := self.timing.get("horizon"):
            self.parts = np.searchsorted(times.max() - np.array([2, 1]) * horizon, times)
            if times.max() - times.min() <= 3 * horizon:
                raise InputError("the edges must span more than three times the --horizon")
        else:
            self.parts = parts_by_time(times, np.ones(len(times), bool), HELD_SHARES)

    def _times_of(self, pairs: Table, options: TableOptions) -> np.ndarray:
        assert self.times is not None
        if key(options.time) in pairs.columns:
            return read_times(pairs, options, self.clock)[0]
        log.warning("%s has no %r, so its rows follow the last edge.", pairs.name, options.time)
        return np.full(len(pairs), np.nextafter(self.times.max(), np.inf))


def with_new_ends(network: Network, pairs: Table, ends: list[str]) -> Network:
    """With the nodes that only these pairs name."""
    for end in ends:
        text = filled_text(pairs, end)[network.rows_of(pairs, end) < 0]
        new = (text if network.is_exact else without_point(text)).drop_duplicates()
        ids, keys = (
            pd.concat([each, new], ignore_index=True) for each in (network.ids, network.keys)
        )
        network = replace(network, ids=ids, keys=keys)
    return network


def numbered(
    ids: pd.Series, edges: np.ndarray, pairs: np.ndarray, times: np.ndarray | None, apart: bool
) -> tuple[pd.Series, np.ndarray, np.ndarray]:
    """The three again, with nodes numbered as they appear in time, so that no later edge changes a
    number. `apart` makes two nodes of an id that is both a source and a target."""
    order = slice(None) if times is None else times.argsort(kind="stable")
    edges, pairs = (2 * each + np.array([[0], [apart]]) for each in (edges, pairs))
    seen = pd.Index(pd.unique(np.concatenate([edges[:, order], pairs], 1).T.ravel()))
    edges, pairs = (seen.get_indexer(each.ravel()).reshape(2, -1) for each in (edges, pairs))
    return ids.iloc[seen // 2].reset_index(drop=True), edges, pairs
