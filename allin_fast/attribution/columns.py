"""From the scaled features back to the user's columns and words."""

from collections import Counter

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..data.graph_data import GraphData
from ..data.preprocessing import Preprocessor
from ..data.tables.columns.text import Text
from ..data.tables.terms import word_vectors

_READ_NODES = 20  # words are sought in the texts of so many nodes, which weigh most


class Columns:
    def __init__(self, preprocessor: Preprocessor, scaled: GraphData) -> None:
        self.width, self.texts = preprocessor.columns["x"], scaled.nodes.texts
        if self.width and scaled.nodes.features:  # which may have more, for rare categories
            self.width = len(scaled.nodes.features)
        self.columns = (
            preprocessor.schema.node_columns if preprocessor.schema and self.width else []
        )
        self.keys = [each.name for each in scaled.nodes.features][: self.width]
        headers = preprocessor.schema.headers if preprocessor.schema else {}
        names = [headers.get(key, key) for key in self.keys] or range(self.width)
        places, self.names = pd.factorize(pd.Index(names))
        self.places = torch.from_numpy(places)  # the column that each feature came from
        coded = scaled.nodes.codes.names if scaled.nodes.codes else []
        self.of_codes = [int(places[self.keys.index(name)]) for name in coded]
        self._words: dict[tuple[str, int], tuple[list[str], np.ndarray]] = {}

    def totals(self, cells: Tensor) -> Tensor:
        """From [n, features] to [n, columns]."""
        if len(self.names) == self.width:
            return cells[:, : self.width]
        return cells.new_zeros(len(cells), len(self.names)).index_add_(1, self.places, cells)

    def words(self, slopes: Tensor) -> dict[tuple[str, str], float]:
        """The effect of each column's each word. A sentence-transformers model has none."""
        found: Counter = Counter()
        for column in self.columns:
            if not isinstance(column, Text) or column.form.startswith("model:"):
                continue
            start, cells = self.keys.index(key := column.name), self.texts[column.name]
            own = slopes[torch.tensor(cells.index), start : start + column.width]
            name = self.names[int(self.places[start])]
            for at in own.norm(dim=1).topk(min(_READ_NODES, len(own))).indices.tolist():
                if (key, at) not in self._words:
                    self._words[key, at] = word_vectors(cells.iloc[at], column.form, column.tensors)
                words, vectors = self._words[key, at]
                effects = (vectors @ own[at].numpy()).tolist()
                found.update({(name, word): e for word, e in zip(words, effects, strict=True)})
        return dict(found)
