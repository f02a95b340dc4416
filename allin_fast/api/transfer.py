"""`transfer` from Python, on PyG's `Data` and datasets, and on tables."""

from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ..adaptation.fitting import Fitter, for_transfer, open_encoder
from ..adaptation.model import TransferModel
from ..core import checks
from ..core.storage import unpack
from ..data.dataset import Dataset, Split
from ..data.links import split_links
from ..data.preprocessing import Preprocessor
from ..data.readers.pyg_data import from_pyg
from ..data.splits import splits_of_run
from ..data.tables.options import Tables
from ..data.tables.reading import Schema, read_tables
from ..errors import InputError
from ..nn.encoder import Encoder
from ..pipeline import output
from ..pipeline.hardware import Hardware
from ..pipeline.options import Options
from ..tasks.predictions import class_names, with_names
from .inference import embeddings, for_embedding, for_level, untrained_extractor


class Transfer(BaseEstimator):
    """A frozen encoder, and heads fitted on a PyG `Data`, a dataset of graphs, or `Tables`.

    Args:
        encoder: The shipped "v1", a folder from `pretrain`, "random" or "none".
        task: "classes", "multilabel", "regression" or "link". None guesses from y.
        metric: What to choose for: "acc", "f1", "rocauc", "ap", "rmse", "mae", "mrr" or "hits@K".
        finetune: Train the encoder on the training labels first.
        directed: Keep the edges as given.
        split: Which column to use, if the masks hold several splits.
        seed: Determines C and all other draws.
        device: Where the encoder runs. None takes CUDA if there is one.
    """

    def __init__(
        self,
        encoder: str | PathLike[str] | Encoder = "v1",
        *,
        task: str | None = None,
        metric: str | None = None,
        finetune: bool = False,
        directed: bool = False,
        split: int = 0,
        seed: int = 0,
        device: str | None = None,
    ) -> None:
        self.encoder, self.task, self.metric, self.finetune = encoder, task, metric, finetune
        self.directed, self.split, self.seed, self.device = directed, split, seed, device

    def fit(self, data: Any, y: Any = None) -> "Transfer":
        """Learns from `train_mask` and chooses on `val_mask`; without masks, from every label.

        `y` replaces `data.y`. Integers are classes, with −1 for unlabelled; floats are values.
        """
        if self.task is not None:
            checks.one_of("task", self.task, ("classes", "multilabel", "regression", "link"))
        dataset = _read(data, y, self.task, None)
        if self.task == "link":  # the held-out pairs are only there to choose on
            dataset = split_links(dataset, self.seed)
            split = dataset.splits[0]._replace(valid=torch.arange(dataset.rows))
        else:
            rows = torch.arange(dataset.rows)
            dataset = replace(dataset, splits=dataset.splits or [Split(rows, rows[:0], rows[:0])])
            split = splits_of_run(dataset, 0, self.seed, self.split)[0]
        encoder = open_encoder(self.encoder, self.seed, Hardware.of(self.device))
        dataset = for_transfer(dataset, self.metric, is_own=True)
        fitter = Fitter(dataset, Preprocessor(self.directed), encoder, self.seed, self.finetune)
        arguments = {name: getattr(self, name) for name in ("task", "metric")}
        arguments |= {"split": int(self.split), "finetune": bool(self.finetune)}
        if not isinstance(self.encoder, Encoder):
            arguments["encoder"] = fspath(self.encoder)
        self.model_ = replace(fitter.fit(split)[0], arguments=arguments)
        return self

    @property
    def classes_(self) -> np.ndarray:
        return class_names(self.model_.preprocessor.schema, self.model_.task.classes or [0, 1])

    def predict(self, data: Any, *, allow_new_graph: bool = False) -> np.ndarray:
        """For each node, graph, or column of `edge_label_index`. Nodes need their whole graph."""
        dataset = self._unlabelled(data)
        values = self.model_.predict(dataset, allow_new_graph).values
        values = (values > 0.5).long() if self.model_.task.name == "binary" else values
        return class_names(self.model_.preprocessor.schema, values.squeeze(1))

    def predict_table(self, data: Any, *, allow_new_graph: bool = False) -> pd.DataFrame:
        """The ids, predictions and probabilities, as in predictions.parquet."""
        dataset = self._unlabelled(data)
        return with_names(self.model_.predict(dataset, allow_new_graph).table(), dataset)

    def predict_proba(self, data: Any, *, allow_new_graph: bool = False) -> np.ndarray:
        """[rows, classes], in the order of `classes_`. For many labels, each one's chance of 1."""
        dataset = self._unlabelled(data)
        values, probabilities, _ = self.model_.predict(dataset, allow_new_graph)
        if self.model_.task.name == "regression":
            raise InputError("a regression has no probabilities. For classes, pass y as integers.")
        if probabilities is None:
            probabilities = torch.cat([1 - values, values], 1) if values.shape[1] == 1 else values
        return probabilities.numpy()

    def transform(self, data: Any) -> np.ndarray:
        """The encoder's output for each node or graph. It needs no `fit`, but after one, the
        outputs for all data share one space."""
        level = schema = None
        if hasattr(self, "model_"):
            preprocessor, extractor = self.model_.preprocessor, self.model_.extractor
            level, schema = self.model_.level, preprocessor.schema
        else:
            hardware, preprocessor = Hardware.of(self.device), Preprocessor(self.directed)
            extractor = untrained_extractor(self.encoder, self.seed, self.directed, hardware)
        dataset = for_embedding(_read(data, None, "none", schema), level)
        return embeddings(dataset, preprocessor, extractor).numpy().copy()

    def fit_transform(self, data: Any, y: Any = None) -> np.ndarray:
        return self.fit(data, y).transform(data)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """For `Transfer.load` and `allin-fast predict --model`."""
        check_is_fitted(self, "model_")
        output.refuse_earlier_run(Options(out=Path(folder), overwrite=overwrite))
        spared = [] if isinstance(self.encoder, Encoder) else [Path(self.encoder, output.ENCODER)]
        output.write(Path(folder), {output.MODEL: self.model_.serialise()}, spared)

    @staticmethod
    def load(folder: str | PathLike[str], *, device: str | None = None) -> "Transfer":
        """A model from `save`, or from `allin-fast transfer`."""
        model = TransferModel.restore(*unpack(Path(folder, output.MODEL), "transfer"))
        arguments = _evident_arguments(model) | (model.arguments or {})
        loaded = Transfer(**arguments, device=device)
        loaded.model_ = model.to(Hardware.of(device))
        return loaded

    def _unlabelled(self, data: Any) -> Dataset:
        check_is_fitted(self, "model_")
        return for_level(
            _read(data, None, "none", self.model_.preprocessor.schema), self.model_.level
        )


def _evident_arguments(model: TransferModel) -> dict[str, Any]:
    """What a model itself shows of how it was fitted, which is all that format 1 tells."""
    found, seed = model.extractor.encoder, model.extractor.seed
    encoder: str | Encoder = "none" if found is None else found
    for name in ("v1", "random") if found is not None else ():
        named = open_encoder(name, seed, Hardware.of("cpu"))
        assert named is not None and found is not None
        if named.config == found.config and all(
            map(torch.equal, named.parameters(), found.parameters())
        ):
            encoder = name
    task = {"binary": "multilabel"}.get(model.task.name, model.task.name)
    return {
        "encoder": encoder,
        "task": "link" if model.level == "link" else task,
        "metric": model.task.metric,
        "directed": model.preprocessor.directed,
        "seed": seed,
    }


def _read(data: Any, y: Any, task: str | None, schema: Schema | None) -> Dataset:
    if not isinstance(data, Tables):
        return from_pyg(data, y, task)
    if y is not None:
        raise InputError("with Tables, name the label's column instead of passing y")
    return read_tables(data, True, task, schema)
