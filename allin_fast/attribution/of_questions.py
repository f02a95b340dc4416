"""Why a question to a database got its answer: tables, columns and rows, by the trees' TreeSHAP."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.dataset import Dataset
from ..forecasting.model import Forecast
from ..pipeline.examples import Reason
from ..tasks.predictions import class_names
from .explanation import SHARES, Explanation, directions


def explain_questions(
    model: Forecast, dataset: Dataset, rows: Tensor, top_k: int
) -> tuple[Explanation, list[list[Reason]]]:
    """With each question's strongest single features. Its id is its row's number, from 0.

    A feature's effect is shared equally among the rows that it was made from.
    """
    questions, task = dataset.graph.questions, model.task
    assert questions is not None
    x, signals = model.inputs(dataset, rows.numpy()), [questions.signals[i] for i in model.used]
    predictions = task.predictions(
        model.outputs(dataset, rows.numpy()), torch.tensor(model.offsets)
    )
    parts = np.reshape(model.trees.predict(x, pred_contrib=True), (len(x), -1, x.shape[1] + 1))
    towards = directions(task, predictions, 0).numpy()[:, -parts.shape[1] :]
    effects = np.einsum("no,nof->nf", towards, parts[:, :, : len(signals)])

    names = [
        f"{each.table}.{each.column}" if each.column else f"{each.table} (rows)" for each in signals
    ]
    by_column = pd.DataFrame(effects.T).groupby(np.array(names, object)).sum()
    kinds = np.array([0 if each.is_own else 1 if each.column else 3 for each in signals], int)
    shares = np.abs(effects @ np.eye(len(SHARES))[kinds])
    shares /= shares.sum(1, keepdims=True).clip(1e-300)
    columns, neighbours, reasons = list[Any](), list[Any](), []
    for i, row in enumerate(rows.tolist()):
        own = by_column[i][by_column[i] != 0]
        columns += [(row, n, own[n], size) for n, size in own.abs().nlargest(top_k).items()]
        sources, by_row = list(questions.sources(row)), Counter[tuple[str, int]]()
        for signal, number, effect in zip(signals, model.used, effects[i], strict=True):
            made_from = sources[number].tolist() * bool(effect and not signal.is_own)
            for each in made_from:
                by_row[signal.table, each] += effect / len(made_from)
        for (table, each), effect in sorted(by_row.items(), key=lambda e: -abs(e[1]))[:top_k]:
            neighbours.append(
                (row, f"{table}, {questions.tables[table].table.place(each)}", effect)
            )
        top = [f for f in np.argsort(-np.abs(effects[i]), kind="stable")[:top_k] if effects[i, f]]
        reasons.append([Reason(signals[f].text, x[i, f], effects[i, f]) for f in top])

    predicted = predictions.values[:, 0].numpy()
    predicted = class_names(task.names, predicted) if task.classes else predicted
    importance = by_column.abs().mean(axis=1).sort_values(ascending=False, kind="stable")
    return Explanation(
        pd.DataFrame(
            {
                "id": rows.numpy(),
                "prediction": predicted,
                **dict(zip(SHARES, shares.T, strict=True)),
            }
        ),
        pd.DataFrame(columns, columns=["id", "column", "effect", "size"]),
        pd.DataFrame(columns=["id", "column", "word", "effect"]),
        pd.DataFrame(neighbours, columns=["id", "neighbour", "effect"]),
        pd.DataFrame({"column": importance.index, "importance": importance.to_numpy()}),
    ), reasons
