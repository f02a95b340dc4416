"""The report's sentences: what was predicted, over which dates, and how well."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ..data.dataset import Dataset
from ..tasks.metrics import signed_score

# By the start of a metric's name: what it is called, and what it means.
_MEASURES = {
    "acc": ("accuracy", "The share of the rows whose class was predicted correctly."),
    "f1": (
        "F1",
        "It joins the share of a class that was found with the share of the claims that were "
        "right, and is high only if both are.",
    ),
    "rocauc": (
        "ROC-AUC",
        "The chance that a true case gets a higher score than another row. Guessing gets 50%.",
    ),
    "ap": (
        "average precision",
        "Going down the list from the highest score, the mean share of true cases so far.",
    ),
    "rmse": (
        "root mean squared error",
        "The typical size of an error, in the label's unit. Large errors count for more.",
    ),
    "mae": ("mean absolute error", "The average size of an error, in the label's unit."),
    "mrr": (
        "mean reciprocal rank",
        "It is 100% if a true link always comes first in the list, 50% if second, and so on.",
    ),
    "hits": ("hits", "The share of the true links that score above all but so many false ones."),
    "recall": (
        "recall",
        "The share of a source's true links that are among its first suggestions.",
    ),
}
RULES = {
    "model": "this model",
    "popularity": "suggesting the most linked targets",
    "recent_popularity": "suggesting what is popular lately",
    "resource_allocation": "suggesting targets with common neighbours",
    "latest_partners": "suggesting the latest partners",
    "latest_label": "repeating the latest known label",
}
SHARES = {
    "own": "its own columns",
    "neighbours": "linked rows' columns",
    "labels": "linked rows' labels",
    "structure": "the number and pattern of its links",
}


class Measure(NamedTuple):
    name: str
    meaning: str
    is_error: bool

    @staticmethod
    def of(metric: str) -> "Measure":
        stem, _, top = metric.partition("@")
        name, meaning = _MEASURES[stem]
        return Measure(f"{name} at {top}" if top else name, meaning, signed_score(metric, 1) < 0)

    def shown(self, score: float | None) -> str:
        return "undefined" if score is None else number(score) if self.is_error else f"{score:.1%}"

    def compared(self, ours: float | None, rules: dict[str, float | None]) -> str:
        """With the best of these rules."""
        scored = {name: score for name, score in rules.items() if score is not None}
        if ours is None or not scored:
            return f"Its {self.name} is {self.shown(ours)}."
        rule = (min if self.is_error else max)(scored, key=scored.__getitem__)
        left, was = (each if self.is_error else 1 - each for each in (ours, scored[rule]))
        text = f"Its {self.name} is {self.shown(ours)}. "
        text += f"The best obvious rule, {rule}, gets {self.shown(scored[rule])}. "
        if left >= was:
            return f"{text}So the model is no better than that rule."
        if self.is_error:
            return f"{text}So the model's errors are {1 - left / was:.0%} smaller."
        return f"{text}So the model closes {1 - left / was:.0%} of the gap to a perfect score."


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def headline(dataset: Dataset) -> str:
    graph, schema = dataset.graph, dataset.graph.schema
    source = "" if graph.name.startswith("the ") or graph.name == "data" else f" in {graph.name}"
    if dataset.level == "link":
        return (
            f"Predicting {'the next' if graph.edges.time is not None else 'missing'} links{source}"
        )
    names = (
        []
        if schema is None
        else [schema.options.edge_label]
        if dataset.level == "edge"
        else schema.label
    )
    what = (
        ", ".join(f"“{schema.headers.get(str(each), each)}”" for each in names if schema)
        or "the label"
    )
    if graph.questions is not None:
        whom = " and ".join(e.parent for e in graph.questions.parents if e.table == "questions")
        return f"Predicting {what} for {whom}"
    return f"Predicting {what} for each {dataset.level}{source}"


def periods(dataset: Dataset) -> str:
    """Empty without --time."""
    if (schema := dataset.graph.schema) is None or not schema.periods:
        return ""
    clock = schema.clock or schema.node_clock
    assert clock is not None

    def moment(time: float) -> str:
        if clock.kind != "date":
            return f"time {time:,.10g}"
        return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time)).date().isoformat()

    verbs = "It learned from", "Its settings were chosen on", "It was tested on"
    return " ".join(
        f"{verb} {moment(span[0])} to {moment(span[1])}."
        for verb, span in zip(verbs, schema.periods, strict=True)
        if span
    )
