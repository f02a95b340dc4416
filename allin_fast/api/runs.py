"""A whole run of `train` or `transfer`, with explanations in its report."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..attribution.explain import bytes_needed, explain, sampled
from ..core.memory import free_bytes
from ..data.dataset import Dataset
from ..data.labels import Split
from ..pipeline.method import FitResult, Method, RunContext
from ..pipeline.options import RunOptions
from ..pipeline.run import run
from ..pipeline.summary import Scores

_EXPLAINED_NODES, _MOST_BYTES = 12, 1e9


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
        self.edges = (
            dataset.graph if dataset.graph.edges.relations else None
        )  # else it need not live on
        return self.method.start(dataset, context)

    def fit(self, dataset: Dataset, split: Split, seed: int, context: RunContext) -> FitResult:
        result, self.first = self.first or self.method.fit(dataset, split, seed, context), None
        return result._replace(explanation=partial(self._explanation, result, split))

    def _explanation(self, result: FitResult, split: Split) -> str:
        model: Any = result.model
        if model.level != "node":
            return ""
        scaled, room = result.dataset.graph, min(_MOST_BYTES, free_bytes(None))
        if scaled.shard is not None or bytes_needed(scaled, model.task.width) > room:
            return (
                "<p>For a large or partitioned graph, <code>allin-fast explain</code> says why.</p>"
            )
        rows = sampled(next(each for each in reversed(split) if len(each)), _EXPLAINED_NODES)
        return explain(
            model, self.edges, scaled, (split.train, result.dataset.labels.y[split.train]), rows
        ).to_html()
