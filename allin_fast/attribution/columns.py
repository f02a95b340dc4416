"""From the scaled features back to the user's columns and words."""

from collections import Counter

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..core.storage import section
from ..data.dataset import Dataset
from ..data.preprocessing import Preprocessor
from ..data.tables.text import word_vectors

_READ_NODES = 20  # words are sought in the texts of so many nodes, which weigh most


class Columns:
    def __init__(self, preprocessor: Preprocessor, scaled: Dataset) -> None:
        self.width, self.texts = preprocessor.columns["x"], scaled.texts
        self.schema = preprocessor.schema or {}
        self.keys = [each.name for each in scaled.features.get("x", [])][: self.width]
        headers = self.schema.get("headers", {})
        names = [headers.get(key, key) for key in self.keys] or range(self.width)
        places, self.names = pd.factorize(pd.Index(names))
        self.places = torch.from_numpy(places)  # the column that each feature came from
        self._words: dict[tuple[str, int], tuple[list[str], np.ndarray]] = {}

    def totals(self, cells: Tensor) -> Tensor:
        """From [n, features] to [n, columns]."""
        if len(self.names) == self.width:
            return cells[:, : self.width]
        return cells.new_zeros(len(cells), len(self.names)).index_add_(1, self.places, cells)

    def words(self, slopes: Tensor) -> dict[tuple[str, str], float]:
        """The effect of each column's each word. A sentence-transformers model has none."""
        found: Counter = Counter()
        for column in self.schema.get("node_columns", []) if self.width else []:
            key, form = column["name"], column["form"]
            if key not in self.texts or form.startswith("model:"):
                continue
            start, cells = self.keys.index(key), self.texts[key]
            own = slopes[torch.tensor(cells.index), start : start + column["size"]]
            name, state = self.names[int(self.places[start])], column["state"]
            for at in own.norm(dim=1).topk(min(_READ_NODES, len(own))).indices.tolist():
                if (key, at) not in self._words:
                    fitted = section(self.schema["text"], state)
                    self._words[key, at] = word_vectors(cells.iloc[at], form, fitted)
                words, vectors = self._words[key, at]
                effects = (vectors @ own[at].numpy()).tolist()
                found.update({(name, word): e for word, e in zip(words, effects, strict=True)})
        return dict(found)
