"""A whole run of `train` or `transfer`, with explanations in its report."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..attribution.explain import bytes_needed, explain
from ..attribution.explanation import SHARES, Explanation
from ..attribution.of_questions import explain_questions
from ..blending.method import Blending
from ..core.memory import free_bytes
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.labels import Split
from ..data.tables.table import key
from ..pipeline.examples import Reason, Reasons
from ..pipeline.method import FitResult, Method, RunContext
from ..pipeline.options import RunOptions
from ..pipeline.run import run
from ..pipeline.summary import Scores

_REASONS, _MOST_BYTES, _MOST_CELLS = 5, 1e9, 2**24


def run_method(
    method: Method,
    read: Callable[[], Dataset],
    options: RunOptions,
    sources: Iterable[Path] = (),
    first: FitResult | None = None,
) -> Scores | None:
    """`first` stands for the run's first fit, if that has been made already."""
    with in_precision(options):
        return run(_Explained(method, first), read, options, sources)


@contextmanager
def in_precision(options: RunOptions) -> Iterator[None]:
    """Only `train` may ask for less than fp32. The caller's own choice comes back afterwards."""
    switches = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, overall = [each.fp32_precision for each in switches], "highest"
    with suppress(RuntimeError):  # torch cannot give this if the caller has set one of the switches
        overall = torch.get_float32_matmul_precision()
    is_exact = getattr(options, "precision", "fp32") == "fp32"
    torch.set_float32_matmul_precision("highest" if is_exact else "high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


@contextmanager
def logged(verbose: bool) -> Iterator[None]:
    """With `verbose`, the commands' messages and progress bars."""
    log, handler = logging.getLogger("allin_fast"), logging.StreamHandler(sys.stderr)
    before = log.level
    if verbose:
        log.setLevel(logging.INFO)
        if not log.hasHandlers():
            log.addHandler(handler)
    try:
        yield
    finally:
        log.setLevel(before)
        log.removeHandler(handler)


class _Explained:
    """A `Method`, whose fits can explain themselves."""

    def __init__(self, method: Method, first: FitResult | None) -> None:
        self.method, self.first = method, first

    def __getattr__(self, name: str) -> Any:
        return getattr(self.method, name)

    def start(self, dataset: Dataset, context: RunContext) -> tuple[Dataset, dict[str, Any]]:
        graph = dataset.graph
        is_needed = graph.edges.relations or graph.nodes.time is not None
        is_needed = is_needed or isinstance(self.method, Blending)
        self.edges = graph if is_needed else None  # else it need not live on
        x = graph.nodes.x if graph.schema is None else None  # a table's values are in its cells
        self.x = x if x is not None and x.numel() <= _MOST_CELLS else None
        return self.method.start(dataset, context)

    def fit(self, dataset: Dataset, split: Split, seed: int, context: RunContext) -> FitResult:
        result, self.first = self.first or self.method.fit(dataset, split, seed, context), None
        return result._replace(reasons=partial(self._reasons, result, split))

    def _reasons(self, result: FitResult, split: Split, rows: Tensor) -> Reasons:
        model: Any = result.model
        if model.level == "question":
            return _summed_up(*explain_questions(model, result.dataset, rows, _REASONS))
        if model.level != "node":
            return Reasons()
        scaled, room = result.dataset.graph, min(_MOST_BYTES, free_bytes(None))
        if scaled.shard is not None or bytes_needed(scaled, model.task.width) > room:
            return Reasons(note="For a large or partitioned graph, `allin-fast explain` says why.")
        known = split.train, result.dataset.labels.y[split.train]
        found, listed = explain(model, self.edges, scaled, known, rows, _REASONS), []
        for row, name in zip(rows.tolist(), found.shares["id"], strict=True):
            columns, words, near = (
                each[each["id"] == name] for each in (found.columns, found.words, found.neighbours)
            )
            own = [
                Reason(c, self._value(scaled, row, c), e)
                for c, e in zip(columns.column, columns.effect, strict=True)
            ]
            own += [
                Reason(f"the word “{w}”", None, e)
                for w, e in zip(words.word, words.effect, strict=True)
            ][:3]
            own += [
                Reason(f"linked node {n}", None, e)
                for n, e in zip(near.neighbour, near.effect, strict=True)
            ][:2]
            listed.append(
                [r._replace(name=f"column {r.name}") if isinstance(r.name, int) else r for r in own]
            )
        return _summed_up(found, listed)

    def _value(self, graph: GraphData, row: int, column: Any) -> Any:
        if graph.schema is None:
            return (
                None
                if self.x is None or not isinstance(column, int)
                else float(self.x[row, column])
            )
        cells = None if graph.cells is None else graph.cells.columns.get(key(column))
        return None if cells is None or row >= len(cells) else cells.iloc[row]


def _summed_up(found: Explanation, of_rows: list[list[Reason]]) -> Reasons:
    top = found.importance[found.importance["importance"] > 0][:10]
    return Reasons(of_rows, found.shares[list(SHARES)].to_dict("records"), [*top.itertuples(False)])
