"""report.html: one page about the first model, with no script and nothing to fetch."""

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
from ..tasks.predictions import Predictions, class_names
from ..tasks.task import Task
from . import wording
from .baselines import majority
from .examples import examples
from .method import Curve, FitResult
from .wording import Measure

_POINTS, _MATRIX_CLASSES = 2000, 15
_COLOURS = "#0072b2 #e69f00 #009e73 #cc79a7 #d55e00 #56b4e9 #000 #b8a600 #7b3294".split()  # noqa: SIM905
_OTHER = "#bbb"
Scores = dict[str, dict[str, float | None]]  # by the metric, and then by who made the prediction


def mapped_rows(count: int) -> Tensor:
    """The rows whose embeddings the report draws."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:_POINTS]


def on_one_scale(features: np.ndarray) -> Tensor:
    """The inputs of trees, as embeddings to draw."""
    x = torch.from_numpy(features).nan_to_num(0).asinh()
    return x / (x.std(0, correction=0) + 1e-6)


def report(result: FitResult, split: Split) -> bytes:
    """A rank without predictions gets no page."""
    dataset, task, predictions = result.dataset, result.model.task, result.predictions
    embeddings = result.embeddings(mapped_rows(dataset.rows)).cpu()  # all the ranks take part
    if not len(predictions.values):
        return b""
    part, rows = next((n, r) for n, r in reversed(split._asdict().items()) if len(r))
    scores = _scores(result, split, rows)
    main, by_rule = next(iter(scores.items()))
    rules = {name: score for name, score in by_rule.items() if name != wording.RULES["model"]}
    about: dict[str, Any] = {"charts": _curves(result.curve, dataset, result.details)}
    if dataset.level != "link":  # whose pairs are half made up, so that errors there tell little
        about["examples"], about["reasons"] = examples(
            dataset, rows, task, predictions, result.reasons
        )
        about["matrix"], charts = _errors(dataset, task, predictions, rows, embeddings)
        about["charts"] += charts
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        headline=wording.headline(dataset),
        periods=wording.periods(dataset),
        finding=Measure.of(main).compared(by_rule[wording.RULES["model"]], rules),
        level=dataset.level,
        part=part,
        count=int(dataset.labels.y[rows].sum()) if dataset.level == "link" else len(rows),
        scores={Measure.of(metric): each for metric, each in scores.items()},
        lists=result.lists,
        shares=wording.SHARES,
        unit="the label's unit" if task.name == "regression" else "log-odds",
        tasks=predictions.values.shape[1],
        **about,
    )
    return page.encode(errors="replace")


def with_verdict(page: bytes, done: dict[str, Any], metrics: dict[str, Any]) -> bytes:
    """Fills in what was known only after the refit. None of it is the user's text."""
    measure, baselines, text = Measure.of(metrics["metric"]), metrics["baselines"], ""
    if metrics["test_interval"] is not None:
        low, high = map(measure.shown, metrics["test_interval"])
        runs = len(metrics["runs"])
        mean = f"Over all {runs} runs, the mean" if runs > 1 else "Over all the test rows, the"
        text = f"<p>{mean} {measure.name} is {measure.shown(metrics['test'])}. With other rows of "
        text += f"the same kind, it would likely be between {low} and {high} (a 95% interval).</p>"
    if metrics["graph_helped"] is not None and (done["no_graph"] or "ranking" not in metrics):
        finding, doubt = ("helped", "a") if metrics["graph_helped"] else ("did not help", "no")
        text += f"<p><b>The graph {finding}.</b> Without the links, the {measure.name} is "
        text += f"{measure.shown(baselines['no_graph'])}, so they bring {doubt} clear gain.</p>"
    return page.replace(b"<!--verdict-->", text.encode())


def _scores(result: FitResult, split: Split, rows: Tensor) -> Scores:
    """The first metric is the one to sum up by."""
    dataset, labels = result.dataset, result.dataset.labels
    ranking = dict(result.details.get("ranking") or {})
    own = {"model": result.predictions.score(labels, rows), **ranking.pop("pairs", {})}
    if dataset.level != "link":
        guess = "the mean" if labels.task == "regression" else "the most frequent class"
        own[f"always guessing {guess}"] = majority(dataset, split.train, len(rows)).score_as(
            labels, rows
        )
        own |= result.details.get("rules", {})
    scores = ranking | {labels.metric: own}
    # Between users and items there are no common neighbours, and that rule repeats popularity.
    is_repeat = bool(ranking) and all(
        e["popularity"] == e["resource_allocation"] for e in ranking.values()
    )
    return {
        metric: {
            wording.RULES.get(who, who): score
            for who, score in each.items()
            if not (is_repeat and who == "resource_allocation")
        }
        for metric, each in scores.items()
    }


def _curves(curve: Curve, dataset: Dataset, details: dict[str, Any]) -> list[dict[str, Any]]:
    charts = []
    for i, title, name in (
        (1, "Training", "loss"),
        (2, "Validation", Measure.of(dataset.labels.metric).name),
    ):
        if points := [(each[0], each[i]) for each in curve if each[i] is not None]:
            chart, (first, *_), (last, *_) = (
                _chart(title, "epoch", name, np.array(points)),
                points[0],
                points[-1],
            )
            kept = details["best_epoch"]
            charts.append(
                chart
                | {"kept": kept, "at": (kept - first) / (last - first) if last > first else 0.5}
            )
    return charts


def _errors(
    dataset: Dataset, task: Task, predictions: Predictions, rows: Tensor, embeddings: Tensor
) -> tuple[pd.DataFrame | None, list[dict[str, Any]]]:
    """A confusion matrix, or for values a chart; and the map of the embeddings."""
    truth, guessed = dataset.labels.y.reshape(dataset.rows, -1)[:, 0], predictions.values[:, 0]
    matrix, known, charts = None, rows[~truth[rows].isnan()], []
    if task.name != "regression":
        guessed = guessed if task.name == "classes" else guessed > task.threshold
        groups = class_names(task.names, guessed.long())
        matrix = _confusion(class_names(task.names, truth[known].long()), groups[known.numpy()])
    else:
        groups = np.where(guessed > guessed.median(), "upper half", "lower half")
    if matrix is None and len(known):
        pairs = torch.stack([truth, guessed], 1)[known[mapped_rows(len(known))]].numpy()
        charts.append(_chart("Predictions", "true", "predicted", pairs, [_COLOURS[0]] * len(pairs)))
    return matrix, [*charts, _map(embeddings, groups[mapped_rows(dataset.rows).numpy()])]


def _confusion(truth: np.ndarray, guessed: np.ndarray) -> pd.DataFrame:
    """Of the most frequent classes. The rest share a row, whose hits have a column of their own, so
    that the diagonal holds only hits."""
    names = pd.Series(np.concatenate([truth, guessed])).value_counts().index
    shown = names[:_MATRIX_CLASSES].sort_values()
    rows, columns = shown.get_indexer(truth), shown.get_indexer(guessed)
    columns = np.where(columns >= 0, columns, len(shown) + (truth != guessed))
    np.add.at(counts := np.zeros((len(shown) + 1, len(shown) + 2), int), (rows, columns), 1)
    if len(names) == len(shown):
        return pd.DataFrame(counts[:-1, :-2], shown, shown)
    return pd.DataFrame(
        counts, [*shown, "(others)"], [*shown, "(others, right)", "(others, wrong)"]
    )


def _map(embeddings: Tensor, guessed: np.ndarray) -> dict[str, Any]:
    centred = torch.nn.functional.pad(embeddings - embeddings.mean(0), (0, 1)).float()
    with seeded(0):
        points = (centred @ torch.svd_lowrank(centred, 6, 4)[2][:, :2]).numpy()
    legend = dict(zip(pd.Series(guessed).value_counts().index, _COLOURS, strict=False))
    colours = [legend.get(name, _OTHER) for name in guessed]
    chart = _chart("Similar rows lie close together", "first component", "second", points, colours)
    return chart | {"legend": legend | ({"(others)": _OTHER} if _OTHER in colours else {})}


def _chart(
    title: str, x: str, y: str, points: np.ndarray, colours: list[str] | None = None
) -> dict[str, Any]:
    """A line, or with colours a dot for each point, in a unit square."""
    low, high = points.min(0), points.max(0)
    unit = np.where(high > low, (points - low) / np.where(high > low, high - low, 1), 0.5)
    axes = {"x": x, "y": y, "low": low, "high": high}
    return axes | {"title": title, "points": unit.tolist(), "colours": colours}
