"""An estimator's held-out scores and report: those of the command, in a folder that is not kept."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from html import escape
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ..core.seeding import seeded
from ..data.dataset import Dataset
from ..data.tables.table import as_text
from ..pipeline import output
from ..pipeline.method import FitResult, Method
from ..pipeline.options import RunOptions
from .runs import run_method


@dataclass(frozen=True, repr=False)
class Report:
    """The page that a command writes as report.html. Jupyter shows it.

    Attributes:
        html: The whole page.
    """

    html: str

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to this file."""
        Path(path).write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        """In a frame, which keeps the page's styles out of the notebook."""
        style = "width: 100%; height: 60rem; border: 0; background: white"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self.html)}"></iframe>'

    def __repr__(self) -> str:
        return "<a page of HTML: show it in Jupyter, or call .save('report.html')>"


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    report: Report

    @staticmethod
    def read(folder: Path) -> "Evaluation":
        metrics, page = ((folder / n).read_text("utf-8") for n in (output.METRICS, output.REPORT))
        return Evaluation(json.loads(metrics), Report(page))


def evaluate(
    method_for: Callable[[RunOptions], Method],
    dataset: Dataset,
    options: RunOptions,
    first: FitResult | None,
) -> Evaluation:
    with TemporaryDirectory() as folder, seeded(options.seed):
        options = replace(options, out=Path(folder))
        run_method(method_for(options), lambda: for_files(dataset), options, first=first)
        found = Evaluation.read(Path(folder))
    found.metrics["settings"]["out"] = None
    return found


def for_files(dataset: Dataset) -> Dataset:
    """A networkx graph's nodes may be objects that no file can hold."""
    if (ids := dataset.graph.nodes.ids) is None or ids.dtype != object:
        return dataset
    return replace(dataset, graph=dataset.graph.with_nodes(ids=as_text(ids).to_numpy(object)))
