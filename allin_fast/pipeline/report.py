"""report.html: one page about the first model, with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..core.seeding import seeded
from ..data.dataset import Dataset
from ..data.labels import Split
from ..tasks.metrics import signed_score
from ..tasks.predictions import Predictions, class_names
from ..tasks.task import Task
from .baselines import majority

_POINTS, _MATRIX_CLASSES = 2000, 15
_COLOURS = "#0072b2 #e69f00 #009e73 #cc79a7 #d55e00 #56b4e9 #000 #b8a600 #7b3294".split()  # noqa: SIM905
_OTHER = "#bbb"
Curve = Sequence[Sequence[Any]]  # epoch, training loss and validation score


def mapped_rows(count: int) -> Tensor:
    """The rows whose embeddings the report draws."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:_POINTS]


def report(
    dataset: Dataset,
    split: Split,
    task: Task,
    predictions: Predictions,
    embeddings: Tensor,
    curve: Curve,
    explanation: str = "",
) -> bytes:
    """`embeddings` are those of `mapped_rows`, and `explanation` is HTML. A rank without
    predictions gets no page."""
    if not len(predictions.values):
        return b""
    part, rows = next((n, r) for n, r in reversed(split._asdict().items()) if len(r))
    guess = "the mean" if task.name == "regression" else "the majority"
    scores = {
        "this model": predictions.score(dataset.labels, rows),
        f"guessing {guess}": majority(dataset, split.train, len(rows)).score_as(
            dataset.labels, rows
        ),
    }
    charts = [
        _chart(title, "epoch", name, np.array([(p[0], p[i]) for p in curve if p[i] is not None]))
        for i, title, name in ((1, "Training", "loss"), (2, "Validation", dataset.labels.metric))
        if any(point[i] is not None for point in curve)
    ]
    truth, guessed = dataset.labels.y.reshape(dataset.rows, -1)[:, 0], predictions.values[:, 0]
    matrix, known = None, rows[~truth[rows].isnan()]
    if task.name != "regression":
        guessed = guessed if task.name == "classes" else guessed > task.threshold
        groups = class_names(task.names, guessed.long())
        matrix = _confusion(class_names(task.names, truth[known].long()), groups[known.numpy()])
    else:
        groups = np.where(guessed > guessed.median(), "upper half", "lower half")
    if matrix is None and len(known):
        pairs = torch.stack([truth, guessed], 1)[known[mapped_rows(len(known))]].numpy()
        charts.append(_chart("Predictions", "true", "predicted", pairs, [_COLOURS[0]] * len(pairs)))
    charts.append(_map(embeddings, groups[mapped_rows(dataset.rows).numpy()]))
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        dataset=dataset,
        part={"train": "training", "valid": "validation"}.get(part, part),
        count=len(rows),
        better="higher" if signed_score(dataset.labels.metric, 1) > 0 else "lower",
        scores=scores,
        charts=charts,
        matrix=matrix,
        explanation=explanation,
        tasks=predictions.values.shape[1],
    )
    return page.encode(errors="replace")


def with_verdict(page: bytes, done: dict[str, Any], metrics: dict[str, Any]) -> bytes:
    """Fills in what was known only after the refit. None of it is the user's text."""
    twin, row, text = done["no_graph"], "", ""
    if twin and (score := twin["scores"][0]["test"]) is not None:
        row = f'<tr><th scope="row">the same without the graph</th><td>{score:.4g}</td></tr>'
    if metrics["test_interval"] is not None:
        low, high = metrics["test_interval"]
        text = f"<p>Over all runs: {metrics['test']:.4g}, with a 95% interval of {low:.4g} to "
        text += f"{high:.4g}. <b>{metrics['verdict'] or ''}</b></p>"
    if "ranking" in metrics:
        table = pd.DataFrame(metrics["ranking"]).to_html(border=0, float_format="{:.4g}".format)
        text += f"<h2>Among all of a node's candidates</h2>\n{table}"
    return page.replace(b"<!--no graph-->", row.encode()).replace(b"<!--verdict-->", text.encode())


def _confusion(truth: np.ndarray, guessed: np.ndarray) -> pd.DataFrame:
    """Of the most frequent classes. The rest share the last row and column."""
    names = pd.Series(np.concatenate([truth, guessed])).value_counts().index
    shown = names[:_MATRIX_CLASSES].sort_values()
    counts = np.zeros((len(shown) + 1,) * 2, int)
    np.add.at(counts, (shown.get_indexer(truth), shown.get_indexer(guessed)), 1)
    headers = [*shown, "(others)"][: len(names)]
    return pd.DataFrame(counts[: len(headers), : len(headers)], headers, headers)


def _map(embeddings: Tensor, guessed: np.ndarray) -> dict[str, Any]:
    centred = torch.nn.functional.pad(embeddings - embeddings.mean(0), (0, 1)).float()
    with seeded(0):
        points = (centred @ torch.svd_lowrank(centred, 6, 4)[2][:, :2]).numpy()
    legend = dict(zip(pd.Series(guessed).value_counts().index, _COLOURS, strict=False))
    colours = [legend.get(name, _OTHER) for name in guessed]
    chart = _chart("Embeddings, by prediction", "first component", "second", points, colours)
    return chart | {"legend": legend | ({"(others)": _OTHER} if _OTHER in colours else {})}


def _chart(
    title: str, x: str, y: str, points: np.ndarray, colours: list[str] | None = None
) -> dict[str, Any]:
    """A line, or with colours a dot for each point, in a unit square."""
    low, high = points.min(0), points.max(0)
    unit = np.where(high > low, (points - low) / np.where(high > low, high - low, 1), 0.5)
    axes = {"x": x, "y": y, "low": low, "high": high}
    return axes | {"title": title, "points": unit.tolist(), "colours": colours}
