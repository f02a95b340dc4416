"""What `explain` returns: its tables, and how they are shown and stored."""

import json
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from ..migrations.files import FORMATS
from ..tasks.predictions import Predictions
from ..tasks.task import Task

SHARES = "own", "neighbours", "labels", "structure"
_SHOWN_NODES, _SHOWN_COLUMNS = 20, 10


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """Tables of why some nodes got their predictions. Printed, or in Jupyter, it is a summary.

    An effect is how far a cause moves the score from that of a typical node: in the log-odds of the
    predicted class, or for a regression in the label's unit. Causes are listed by its size.

    For a database, an id is a question's row from 0, a column is TABLE.COLUMN, a neighbour is a
    table's row, and the structure is the number of rows and their timing.

    Attributes:
        shares: A row for each node: `id`, `prediction`, and four shares that sum to 1. They are
            owed to its `own` features, its `neighbours`' features, known `labels`, and the
            graph's `structure`, which includes the edges' features.
        columns: `id`, `column`, `effect`, `size`: the columns that mattered, in the node and around
            it. They are listed by `size`: that of the effect, or of its largest part from one node,
            where nodes pull opposite ways. For arrays, `column` is a column's number.
        words: `id`, `column`, `word`, `effect`, for columns of text.
        neighbours: `id`, `neighbour`, `effect`: the other nodes that weighed most, at any distance.
        importance: `column`, `importance`: each column's mean absolute effect on these nodes.
    """

    shares: pd.DataFrame
    columns: pd.DataFrame
    words: pd.DataFrame
    neighbours: pd.DataFrame
    importance: pd.DataFrame

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{title}\n{table.to_string(index=False)}" for title, table in self._shown()
        )

    def to_html(self) -> str:
        """The summary, as a part of a page."""
        return "\n".join(
            f"<h2>{title}</h2>\n{table.to_html(index=False, border=0)}"
            for title, table in self._shown()
        )

    _repr_html_ = to_html

    def to_json(self) -> str:
        """Every table, as a list of rows."""
        tables = {name: table.to_dict("records") for name, table in vars(self).items()}
        return json.dumps({"format": FORMATS["explanation"], **tables}, indent=1, default=str)

    def _shown(self) -> list[tuple[str, pd.DataFrame]]:
        nodes = self.shares[:_SHOWN_NODES]
        summary = nodes.assign(**{name: nodes[name].map("{:.0%}".format) for name in SHARES})
        causes = {"column": self.columns, "word": self.words, "neighbour": self.neighbours}
        for name, table in causes.items():
            listed: dict[object, list[str]] = {}
            for node, cause, effect in zip(table["id"], table[name], table["effect"], strict=True):
                listed.setdefault(node, []).append(f"{cause} {effect:+.2g}")
            if listed:
                summary[f"top {name}s"] = [", ".join(listed.get(each, [])) for each in nodes["id"]]
        count = len(self.shares)
        part = f" (the first {len(nodes)} of {count:,})" * (len(nodes) < count)
        shown = [(f"Why these predictions{part}", summary)]
        top = self.importance[:_SHOWN_COLUMNS]
        top = top.assign(importance=top["importance"].map("{:.3g}".format))
        return shown + [("The columns that mattered most to them all", top)] * bool(len(top))


def directions(task: Task, predictions: Predictions, output: int) -> Tensor:
    """[rows, outputs]: the gradient of the score that is explained, for the model's outputs."""
    values, probabilities, _ = predictions
    if probabilities is not None:
        chosen = task.as_values(values[:, 0])
        rivals = (probabilities + 1e-300) * (1 - chosen)
        return chosen - (rivals / rivals.sum(1, keepdim=True)).float()
    found = torch.zeros(len(values), task.width)
    found[:, output] = task.deviation[output]
    if task.name == "binary":
        found[values[:, output] <= task.threshold] *= -1
    return found
