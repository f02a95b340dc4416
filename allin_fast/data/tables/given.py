"""Labels that come beside the data: a Series, a list, a dict or an array."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..labels import Labels, Split
from ..readers.arrays import array_labels, as_array
from .files import open_table
from .labels import Evidence, read_labels
from .node_ids import rows_among, rows_found
from .options import TableOptions
from .table import key

ONLY_THESE = "allin_fast: only these"  # in a Series' attrs: the data's split is not to be used


@dataclass(frozen=True)
class GivenLabels:
    y: Any
    id_column: str = "id"
    frame: pd.DataFrame | None = None  # that of the nodes, whose index a Series may have

    @property
    def is_keyed(self) -> bool:
        """Whether it names its rows by their ids."""
        if isinstance(self.y, pd.Series):
            return key(self.y.index.name) == self.id_column
        return isinstance(self.y, Mapping)

    def read(
        self,
        ids: np.ndarray,
        unit: str,
        options: TableOptions | None,
        task: str | None,
        evidence: Evidence,
    ) -> Labels:
        """For the rows with these ids. `options` are those of tables, and None for arrays."""
        y = self.y
        if isinstance(y, Mapping):
            y = pd.Series(list(y.values()), pd.Index(list(y), tupleize_cols=False), object)
        elif hasattr(y, "null_count") and hasattr(y, "to_list"):  # of polars
            y = y.to_list()
        if isinstance(y, pd.DataFrame):
            return self._of_frame(y, ids, unit, options, task, evidence)
        if not isinstance(y, pd.Series):
            is_list = isinstance(y, list | tuple) and not any(map(np.ndim, y[:1]))
            cells = np.array(y, object) if is_list else as_array(y)
            if cells.dtype.kind in "iuf" or cells.ndim != 1:
                return array_labels("data", cells, task)
            if (options is None or not is_list) and task != "regression":  # as in an array
                cells = cells.astype(object)
                cells[[isinstance(c, int | np.integer) and c == -1 for c in cells]] = None
            y = pd.Series(cells)
            if len(y) != len(ids):
                raise InputError(f"there are {len(y)} labels for {len(ids)} {unit}s")
            return _read(y.to_frame("y"), options, task, evidence)
        return self._of_frame(y.to_frame("y"), ids, unit, options, task, evidence)

    def _of_frame(
        self,
        y: pd.DataFrame,
        ids: np.ndarray,
        unit: str,
        options: TableOptions | None,
        task: str | None,
        evidence: Evidence,
    ) -> Labels:
        rows = self._rows(y.index, ids, unit, options is None)
        if len(np.unique(rows)) < len(rows):
            raise InputError(f"one {unit} is given two labels")
        if len(rows) < len(ids):  # or the gaps would turn integers into floats
            y = y.astype({n: object for n, each in y.items() if each.dtype.kind in "biu"})
        return _read(y.set_axis(rows).reindex(range(len(ids))), options, task, evidence)

    def _rows(self, index: pd.Index, ids: np.ndarray, unit: str, of_arrays: bool) -> np.ndarray:
        """The row of each label. An index may be that of the nodes' frame, or may hold ids."""
        if self.is_keyed:
            return rows_among(ids, list(index), f"the data has no {unit}")
        frame, in_order = self.frame if unit == "node" else None, np.arange(len(index))
        if frame is not None and index.equals(frame.index):
            return in_order
        own = pd.RangeIndex(len(ids)) if frame is None else frame.index
        readings = [own.get_indexer(index)] if own.is_unique else []
        readings.append(rows_found(ids, list(index)))
        readings = [each for each in readings if (each >= 0).all()]
        if len(index) == len(ids) and (of_arrays or not readings):  # an array has no index
            readings.append(in_order)
        if not readings:
            raise InputError(f"the index of y holds neither the {unit}s' ids nor their own index")
        is_column = frame is not None and getattr(self.y, "name", None) in frame
        if is_column or all(np.array_equal(readings[0], each) for each in readings):
            return readings[0]
        raise InputError(
            f"the index of y can be matched to the {unit}s in two ways. If it holds ids, pass "
            "y.to_dict(). If y is in the order of the rows, pass y.tolist()."
        )

    @property
    def is_closed(self) -> bool:
        """Whether no other label may ever be used, as in a cross-validation."""
        return ONLY_THESE in getattr(self.y, "attrs", {})

    def splits(self, splits: list[Split], labels: Labels) -> list[Split]:
        """Labels by id replace the data's split, unless they cover most of its training rows."""
        if not (splits and self.is_keyed):
            return splits
        is_covered = labels.is_labelled[splits[0].train].float().mean() > 0.5
        return splits if is_covered and not self.is_closed else []


def _read(
    y: pd.DataFrame, options: TableOptions | None, task: str | None, evidence: Evidence
) -> Labels:
    table = replace(open_table(y.reset_index(drop=True), "labels", set(), []), name="y")
    options = options or TableOptions(missing=("",))  # no flag could say that NA is a class
    return read_labels(table, replace(options, label=tuple(table.columns)), task, evidence)
