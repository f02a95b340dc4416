"""Labels and splits from their columns."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from ...core.messages import abridged
from ...errors import InputError
from . import values
from .options import TableOptions
from .table import Table, without_point

log = logging.getLogger(__name__)
_MOST_NUMBERED_CLASSES = 20
_PARTS = {"train": 0, "training": 0, "valid": 1, "val": 1, "validation": 1, "test": 2, "": -1}


def read_labels(
    table: Table, options: TableOptions, task: str | None
) -> tuple[np.ndarray, str, list[Any]]:
    """[rows, tasks] with NaN for unlabelled, the task, and the classes: text, or a frame's own
    numbers or booleans."""
    names = [table.find(name, "--label") for name in options.label]
    cells = [_labelled(table, name, options) for name in names]
    if task is None and len(names) > 1:
        are_flags = all(
            without_point(each).str.lower().isin([*values.TRUTHS, "0", "1"]).all() for each in cells
        )
        task = "multilabel" if are_flags else "regression"
    task = task or _guess(cells[0])
    log.info("label %s: %s (--task overrides this)", ", ".join(map(repr, names)), task)
    if task == "multilabel":
        return np.stack([values.booleans(table, name, options) for name in names], 1), task, []
    if task == "regression":
        return np.stack([values.numbers(table, name, options)[0] for name in names], 1), task, []
    if len(names) > 1:
        raise InputError("--task classes takes one --label")
    y, (codes, classes) = (
        np.full((len(table), 1), np.nan),
        pd.factorize(without_point(cells[0]), sort=True),
    )
    y[cells[0].index, 0] = codes
    firsts = cells[0].index[np.unique(codes, return_index=True)[1]]
    written = table.written(names[0])[firsts].str.strip()
    is_merged = cells[0].groupby(codes).nunique().to_numpy() > 1  # as 2 and 2.0
    written = written.mask(is_merged, without_point(written))
    counts = [
        f"{name!r} ({count})" for name, count in zip(written, np.bincount(codes), strict=True)
    ]
    log.info("  classes: %s", abridged(counts, _MOST_NUMBERED_CLASSES))
    if "-1" in classes and len(classes) > 2:
        log.warning("The label -1 is a class here. If it means unlabelled, pass --missing=-1.")
    is_alike = classes.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)
    if is_alike.any():
        log.warning("These classes look alike, but are kept apart: %r", list(written[is_alike]))
    given = table.given(names[0], firsts)
    return y, task, (written if given is None or given.dtype.kind not in "biuf" else given).tolist()


def read_parts(table: Table, header: str) -> np.ndarray:
    """0, 1 and 2 for training, validation and testing; NaN for none."""
    column = table.find(header, "--split-column")
    parts = table.text(column).str.lower().map(_PARTS)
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


def _guess(cells: pd.Series) -> str:
    """Numbers are classes if they are few and whole, or if they are codes such as 007."""
    distinct = without_point(cells).drop_duplicates()
    if values.looks_like_number(distinct).mean() <= 0.5 or distinct.str.match(r"0\d").any():
        return "classes"
    has_fractions = distinct.str.contains(r"[.,]\d*[1-9]").any()
    return "regression" if has_fractions or len(distinct) > _MOST_NUMBERED_CLASSES else "classes"
