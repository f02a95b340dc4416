"""Splits for choosing among designs. They score on hidden training and validation labels."""

import pandas as pd
import torch
from scipy import stats

from allin_fast.data.labels import Split
from allin_fast.data.splits import splits_of_run

FEW_OF_A_CLASS, FEW_VALUES = 10, 50  # half train, and half validate


def hidden_split(dataset, labels, seed):
    """With "all" labels it hides half of the validation labels, and with "few" all the others."""
    train, valid, _ = splits_of_run(dataset, 0, seed, None)[0]
    generator, y = torch.Generator().manual_seed(seed), dataset.labels.y
    if dataset.labels.task == "classes":
        valid = valid[torch.isin(y[valid], y[train])]
    if labels == "all":
        return Split(train, *valid[torch.randperm(len(valid), generator=generator)].chunk(2))
    pool = torch.cat([train, valid])
    pool = pool[torch.randperm(len(pool), generator=generator)]
    drawn = [pool[:FEW_VALUES]]
    if dataset.labels.task == "classes":
        drawn = [pool[y[pool] == each][:FEW_OF_A_CLASS] for each in y[pool].unique()]
    train, valid = (torch.cat([each[start::2] for each in drawn]) for start in (0, 1))
    return Split(train, valid, pool[~torch.isin(pool, torch.cat(drawn))])


def score(predictions, dataset, rows):
    """The dataset's metric, or for values R² from 0; in percent."""
    if dataset.labels.task != "regression":
        return 100 * predictions.score(dataset.labels, rows)
    y = dataset.labels.y[rows].double()
    return max(0, 100 - 100 * float((predictions.values[rows] - y).square().mean() / y.var()))


def with_interval(table, control):
    """Means over the datasets in the rows, and the gain over `control` with its 95% interval."""
    gains = table.sub(control, axis=0)
    reach = gains.sem() * stats.t.ppf(0.975, len(gains) - 1)
    return pd.DataFrame({"mean": table.mean(), "gain": gains.mean(), "±": reach}).round(2)
