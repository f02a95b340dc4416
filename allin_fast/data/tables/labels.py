"""Labels and splits from their columns."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...core.messages import abridged
from ...errors import InputError
from ..labels import Labels
from . import values
from .options import TableOptions
from .ordering import are_codes
from .table import Table, as_text, folded, rows_of, without_point

log = logging.getLogger(__name__)
_FEW_CLASSES = 20  # so many whole numbers are always classes
PARTS = {"train": 0, "training": 0, "valid": 1, "val": 1, "validation": 1, "test": 2, "": -1}
Evidence = Callable[[], Any]  # gives features for the table's first rows, or None


def read_labels(
    table: Table, options: TableOptions, task: str | None, evidence: Evidence | None = None
) -> Labels:
    """The one rule for labels, whether they are a column, a Series, a list or a dict."""
    names = [table.find(name, "--label") for name in options.label]
    cells = [_labelled(table, name, options) for name in names]
    if task is None and len(names) > 1:
        are_flags = all(
            without_point(each).str.lower().isin([*values.TRUTHS, "0", "1"]).all() for each in cells
        )
        task = "multilabel" if are_flags else "regression"
    if task is None and names[0] not in table.categorical:
        task = _guess(cells[0], evidence or (lambda: numbers_in(table, names)))
    log.info("label %s: %s (--task overrides this)", ", ".join(map(repr, names)), task or "classes")
    if task == "multilabel":
        y = np.stack([values.booleans(table, name, options) for name in names], 1)
        return Labels(torch.from_numpy(y).float(), "binary", "rocauc")
    if task == "regression":
        y = np.stack([values.numbers(table, name, options)[0] for name in names], 1)
        return Labels(torch.from_numpy(y), "regression", "rmse")
    if len(names) > 1:
        raise InputError("--task classes takes one --label")
    return _classes(table, names[0], cells[0])


def class_keys(text: pd.Series) -> pd.Series:
    """Yes, yes and "yes." are one class, but the letters A and a are two."""
    text = without_point(text.str.strip().str.normalize("NFKC"))
    return text.where(text.str.len() < 2, folded(text.str.removesuffix(".")))


def classes_among(known: Any, names: Any) -> np.ndarray:
    """Each class's place among the known ones, or −1. The same spelling comes first."""
    known, names = as_text(known), as_text(names)
    exact = rows_of(names, known)
    return np.where(exact >= 0, exact, rows_of(class_keys(names), class_keys(known)))


def numbers_in(table: Table, others: Any) -> np.ndarray | None:
    """The table's plain numbers and vectors, but for the `others`."""
    found = [matrix for name, matrix in table.vectors.items() if name not in others]
    for name in sorted(table.columns.keys() - {*others, *table.categorical}):
        with suppress(InputError):  # if the column is used, it is refused then
            if (column := values.plain_numbers(table, name, TableOptions())) is not None:
                found.append(column[:, None])
    return np.concatenate(found, 1) if found else None


def _classes(table: Table, column: str, cells: pd.Series) -> Labels:
    """Each class is named by its most frequent spelling, as text or in a frame's own type."""
    counts = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    spellings = pd.Series(counts.index, dtype="str")
    usual = spellings.groupby(class_keys(spellings)).transform("first")
    numbers, _ = pd.factorize(without_point(usual), sort=True)
    y = np.full(len(table), -1)
    y[cells.index] = numbers[rows_of(cells, spellings)]
    firsts = cells.index[rows_of(usual[np.unique(numbers, return_index=True)[1]], cells)]
    written = table.written(column)[firsts].str.strip()
    written = written.mask(np.bincount(numbers) > 1, without_point(written))  # as 2 and 2.0
    sizes = np.bincount(y[cells.index])
    shown = [f"{name!r} ({size})" for name, size in zip(written, sizes, strict=True)]
    log.info("  classes: %s", abridged(shown, _FEW_CLASSES))
    if (without_point(written) == "-1").any() and len(written) > 2:
        log.warning("The label -1 is a class here. If it means unlabelled, pass --missing=-1.")
    given = table.given(column, firsts)
    names = (written if given is None or given.dtype.kind not in "biuf" else given).tolist()
    return Labels(torch.from_numpy(y), names=names)


def read_parts(table: Table, header: str) -> np.ndarray:
    """0, 1 and 2 for training, validation and testing; NaN for none."""
    column = table.find(header, "--split-column")
    parts = table.text(column).str.lower().map(PARTS)
    table.refuse(column, parts.isna(), "is not train, valid, test or empty")
    return parts.where(parts >= 0).to_numpy(float)


def of_graphs(table: Table, column: str, cells: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """Each graph's one value, which any of its rows may hold."""
    firsts = pd.Series(cells).groupby(graph).first()
    differs = ~np.isnan(cells) & (cells != firsts[graph].to_numpy())
    table.refuse(table.find(column, "--graph-id"), differs, "differs from the rest of its graph")
    return firsts.to_numpy()


def _labelled(table: Table, name: str, options: TableOptions) -> pd.Series:
    text = table.text(name)
    is_empty = (
        without_point(text)
        .str.lower()
        .isin(without_point(pd.Series(["", *options.missing]).str.lower()))
    )
    if "" not in options.missing:
        problem = 'may be a class or a gap. Name it in --missing, or pass --missing "" to keep it.'
        table.refuse(name, text.str.lower().isin(values.MISSING) & ~is_empty, problem)
    if is_empty.all():
        raise InputError(f"{table.name} has no labels in the column {name!r}")
    return text[~is_empty]


def _guess(cells: pd.Series, evidence: Evidence) -> str:
    """Numbers are classes if they are codes such as 007, or whole and few, or in no order."""
    distinct = without_point(cells).drop_duplicates()
    if values.looks_like_number(distinct).mean() <= 0.5 or distinct.str.match(r"0\d").any():
        return "classes"
    if distinct.str.contains(r"[.,]\d*[1-9]|[eE]-").any():
        return "regression"
    if len(distinct) <= _FEW_CLASSES:
        return "classes"
    if 3 * len(distinct) > len(cells) or not distinct.str.fullmatch(r"-?\d{1,18}").all():
        return "regression"
    numbers = without_point(cells).astype("int64")
    return "classes" if are_codes(numbers, evidence()) else "regression"
