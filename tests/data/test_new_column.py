"""A new kind of column takes one class, and one line in the list of kinds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from allin_fast import Tables, Trainer, Transfer
from allin_fast.data.tables.columns.column import Column
from allin_fast.data.tables.columns.kinds import KINDS


@dataclass(frozen=True)
class Colour(Column):
    """Cells such as #ff8800 become red, green and blue, less their means."""

    kind = "colour"

    means: list[float]

    @staticmethod
    def channels(text):
        return np.array([list(bytes.fromhex(cell[1:])) for cell in text], float)

    @classmethod
    def recognises(cls, cells):
        return not cells.forced and cells.present.str.fullmatch("#[0-9a-f]{6}").all()

    @classmethod
    def fit(cls, cells):
        fitted = cells.table.text(cells.name)[cells.is_fitted]
        return cls(cells.name, cls.channels(fitted).mean(0).tolist())

    @property
    def width(self):
        return 3

    def encode(self, table, options, out):
        out[: len(table)] = self.channels(table.text(self.name)) - self.means
        return True


@pytest.fixture(autouse=True)
def in_the_list():
    KINDS.insert(0, Colour)
    yield
    KINDS.remove(Colour)


@pytest.mark.parametrize("estimator", [Transfer("none"), Trainer(epochs=30)], ids=repr)
def test_a_new_column_is_fitted_saved_loaded_and_predicts(estimator, tmp_path):
    """No colour comes twice, so neither a category nor a text would tell the label."""
    channels = np.random.RandomState(0).randint(256, size=(300, 3), dtype=np.uint8)
    is_warm = channels[:, 0] > channels[:, 2]
    nodes = pd.DataFrame({"id": range(300), "paint": [f"#{c.tobytes().hex()}" for c in channels]})

    model = estimator.fit(Tables(nodes=nodes[:200].assign(warm=is_warm[:200]), label="warm"))
    model.save(tmp_path)
    loaded, later = type(model).load(tmp_path), Tables(nodes=nodes)
    (column,) = loaded.model_.preprocessor.schema.node_columns
    assert column == Colour("paint", channels[:200].mean(0).tolist())
    assert loaded.predict_table(later).equals(model.predict_table(later))
    assert (loaded.predict(later) == is_warm)[200:].mean() > 0.9
