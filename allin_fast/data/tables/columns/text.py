"""Free text, and lists of keywords."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ....core.storage import Tensors
from .. import values
from ..options import TableOptions
from ..table import Table
from ..terms import encode_text, fit_text, form_of
from .column import FEW_VALUES, Cells, Column

log = logging.getLogger(__name__)
_KEYWORD_SHARE = 0.2  # of the cells have a |
_KEY = r"[!-~]*[\d@/_][!-~]*|[\d\s()+./-]+"  # a code, an e-mail address, a URL, a telephone number
_ENTRY = r"""'[^']*'|"[^"]*"|-?\d+"""
_LIST = rf"\[\s*(?:(?:{_ENTRY})(?:[,\s]+(?:{_ENTRY}))*)?\s*\]"


@dataclass(frozen=True)
class Text(Column):
    kind, is_scaled = "text", True

    form: str  # what its terms are
    tensors: Tensors

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if cells.forced:
            return cells.forced == "text"
        counts = cells.counts
        has_many = len(counts) > min(FEW_VALUES, cells.is_fitted.sum() - 1)
        is_long = len(counts) > FEW_VALUES and _sample(cells).str.len().mean() > 40
        return is_long or (has_many and len(counts) > counts.sum() / 2)

    @classmethod
    def fit(cls, cells: Cells) -> Column | str:
        is_key = cells.is_optional and _sample(cells).str.fullmatch(_KEY).mean() > 0.5
        if is_key or cells.looks_like_key:
            return "ids"
        model = cells.options.text_model
        return cls._with_terms(cells, model and f"model:{model}")

    @classmethod
    def _with_terms(cls, cells: Cells, form: str | None) -> Column | str:
        filled = cls.terms(cells.present)
        if not len(fitted := filled[cells.is_fitted[filled.index]]):
            return "constant"
        log.info("Learning the terms of %r", cells.name)
        tensors = fit_text(fitted, form := form or form_of(fitted), cells.text_width)
        return "no shared terms" if tensors is None else cls(cells.name, form, tensors)

    @property
    def width(self) -> int:
        return len(self.tensors["mean"])

    def encode(self, table: Table, options: TableOptions, out: np.ndarray) -> bool:
        cells = self.terms(values.present(table, self.name, options))
        encode_text(cells, self.form, self.tensors, out)
        return bool(len(cells))

    @staticmethod
    def terms(cells: pd.Series) -> pd.Series:
        """The cells as `form` splits them."""
        return cells


class Keywords(Text):
    kind = "keywords"

    @classmethod
    def recognises(cls, cells: Cells) -> bool:
        if cells.forced == "category":
            return False
        is_joined = cells.present.str.contains(r"\S\|\S| \| ").mean() > _KEYWORD_SHARE
        is_listed = cells.present.str.fullmatch(_LIST).mean() > 0.9
        return is_joined or ((is_listed or cells.name in cells.table.lists) and not cells.forced)

    @classmethod
    def fit(cls, cells: Cells) -> Column | str:
        return cls._with_terms(cells, "keywords")

    @staticmethod
    def terms(cells: pd.Series) -> pd.Series:
        """A list that was saved as text, such as ['a', 'b'], becomes a|b."""
        if not (is_list := cells.str.fullmatch(_LIST)).any():
            return cells
        entries = cells[is_list].str.findall(_ENTRY)
        joined = entries.map(lambda each: "|".join(word.strip("'\"") for word in each))
        cells = cells.mask(is_list, joined)
        return cells[cells != ""]


def _sample(cells: Cells) -> pd.Series:
    return pd.Series(cells.counts.index[:1000], dtype="str")
