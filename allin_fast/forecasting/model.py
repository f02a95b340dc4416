"""A model of questions to a database: its fit, its file, and its answers."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ..core import boosters
from ..core.storage import Stored, Tensors, section, stored
from ..data.database.schema import DatabaseSchema
from ..data.dataset import Dataset
from ..data.labels import Split
from ..data.preprocessing import Preprocessor
from ..distributed.ranks import ALONE, Ranks
from ..pipeline.hardware import Hardware
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from ..tasks.thresholds import decision_offsets

if TYPE_CHECKING:
    from lightgbm import Booster

_ROUNDS, _BLIND_ROUNDS, _PATIENCE = 1000, 150, 30
# Random thresholds keep the trees from fitting noise.
_SETTINGS = {"learning_rate": 0.03, "feature_fraction": 0.5, "lambda_l2": 10, "extra_trees": True}
_SETTINGS |= {"max_bin": 63}
# Of thousands of features, quick trees first choose so many, at least and at most.
_KEPT, _MOST_SCREENED = (40, 200), 50_000
_SCREENING = {"learning_rate": 0.1, "feature_fraction": 0.15, "max_bin": 15, "extra_trees": False}


@dataclass(frozen=True)
class Forecast:
    level: ClassVar[str] = "question"

    preprocessor: Preprocessor  # only for its schema and its flags, since trees need no scaling
    task: Task
    trees: "Booster"
    used: list[int]  # the signals that the trees read
    offsets: list[float]  # for deciding among classes
    arguments: dict[str, Any] | None = None  # those of `Transfer` that would fit it again

    @staticmethod
    def fit(
        dataset: Dataset, split: Split, preprocessor: Preprocessor, seed: int
    ) -> tuple["Forecast", Predictions]:
        """The validation rows first choose the number of trees, and are predicted
        then. After that they are learned from too."""
        graph, labels, task = dataset.graph, dataset.labels, Task.fit(dataset, split.train)
        assert graph.questions is not None and graph.nodes.x is not None
        signals, times = graph.questions.signals, graph.questions.times
        used = [i for i, each in enumerate(signals) if each.is_own or preprocessor.with_edges]
        known = torch.cat(split[:2])
        if task.classes:
            known = known[torch.isin(labels.y[known], torch.tensor(task.classes))]
        rows = known.numpy()[times[known.numpy()].argsort(kind="stable")]
        y, is_valid = task.encode(labels.y[rows]).reshape(-1).numpy(), np.isin(rows, split.valid)
        if not is_valid.any():
            is_valid = times[rows] > np.quantile(times[rows], 0.8)

        def boosted(step: int, columns: list[int], rounds: int | None, **how: Any) -> "Booster":
            """On every `step`th row. Without `rounds`, it stops on the validation rows."""
            how = _SETTINGS | boosters.objective(task.name, task.width, task.metric) | how
            how.setdefault("num_leaves", int(np.clip(len(y) ** 0.5 / 12, 8, 63)))
            how["min_data_in_leaf"] = int(np.clip(len(y) // 50, 2, 30))
            x, valid = _columns(graph.nodes.x, rows[::step], columns), is_valid[::step]
            most = rounds or (_ROUNDS if valid.any() else _BLIND_ROUNDS)
            stops = None if rounds else valid
            return boosters.boosted(x, y[::step], most, seed, stops, None, _PATIENCE, **how)

        if len(used) > (count := int(np.clip(len(y) ** 0.5 / 2, *_KEPT))):
            screen = boosted(-(-len(rows) // _MOST_SCREENED), used, None, **_SCREENING)
            best = np.argsort(-screen.feature_importance("gain"), kind="stable")[:count]
            used = [used[i] for i in sorted(best)]
        first, inputs = boosted(1, used, None), replace(preprocessor, schema=graph.schema)
        model = Forecast(inputs, task, first, used, [0.0] * task.width)
        held_out = model.outputs(dataset, split.valid.numpy())
        if task.classes and is_valid.any():
            logits = model.outputs(dataset, rows[is_valid]).float()
            offsets = decision_offsets(logits, torch.from_numpy(y[is_valid]), task.metric)
            model = replace(model, offsets=offsets.tolist())
        model = replace(model, trees=boosted(1, used, max(1, first.current_iteration())))
        outputs = model.outputs(dataset).index_put_((split.valid,), held_out)
        return model, task.predictions(outputs, torch.tensor(model.offsets))

    def inputs(self, dataset: Dataset, rows: np.ndarray | None = None) -> np.ndarray:
        return _columns(
            dataset.graph.nodes.x, np.arange(dataset.rows) if rows is None else rows, self.used
        )

    def outputs(self, dataset: Dataset, rows: np.ndarray | None = None) -> Tensor:
        """[rows, task.width]"""
        found = boosters.outputs(self.trees, self.inputs(dataset, rows))
        return torch.from_numpy(np.pad(found, ((0, 0), (self.task.width - found.shape[1], 0))))

    def predict(
        self, dataset: Dataset, allow_new_graph: bool = False, ranks: Ranks = ALONE
    ) -> Predictions:
        return self.task.predictions(self.outputs(dataset), torch.tensor(self.offsets))

    def to(self, hardware: Hardware) -> Self:
        return self

    def stored(self) -> Stored:
        inputs, schema = self.preprocessor.stored()
        header = {"level": self.level, "inputs": inputs, "targets": self.task.stored()}
        header |= {"used": self.used, "offsets": self.offsets, "arguments": self.arguments}  # type: ignore[dict-item]
        trees = {"text": boosters.as_tensor(self.trees)}
        return stored("questions", header, {"scaling": schema, "trees": trees})

    @classmethod
    def restore(cls, header: dict[str, Any], tensors: Tensors) -> Self:
        schema = DatabaseSchema.restored(
            header["inputs"]["schema"], section(tensors, "scaling.schema")
        )
        return cls(
            Preprocessor(**header["inputs"] | {"schema": schema}),
            Task.restored(header["targets"]),
            boosters.from_tensor(tensors["trees.text"]),
            *(header[name] for name in ("used", "offsets", "arguments")),
        )


def _columns(x: Tensor | None, rows: np.ndarray, columns: list[int]) -> np.ndarray:
    """Trees need a column, so with none they get one of zeros."""
    assert x is not None
    return x.numpy()[rows[:, None], columns] if columns else np.zeros((len(rows), 1), np.float32)
