"""`transfer` from Python, on PyG's `Data` and datasets, and on tables."""

from dataclasses import replace
from functools import cached_property, partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from ..adaptation.fitting import Fitter, open_encoder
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
from ..tasks.predictions import Predictions, class_names, with_names
from ..tasks.task import with_metric_to_choose_on
from .evaluation import evaluate
from .inference import embeddings, for_embedding, for_level, untrained_extractor


class Transfer(BaseEstimator):
    """A frozen encoder, and heads fitted on PyG's `Data`, `HeteroData`, a dataset, or `Tables`.

    Args:
        encoder: The shipped "v1", a folder from `pretrain`, "random" or "none".
        task: "classes", "multilabel", "regression" or "link". None guesses from y.
        metric: What to choose for: "acc", "f1", "rocauc", "ap", "rmse", "mae", "mrr" or "hits@K".
        finetune: Train the encoder on the training labels first.
        directed: Keep the edges as given.
        split: Which column to use, if the masks hold several splits.
        seed: Determines C and all other draws.
        device: Where the encoder runs. None takes CUDA if there is one.

    Example:
        >>> Transfer().fit(data).predict(data).shape
        (30,)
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
        """Learn from `train_mask` and choose on `val_mask`; without masks, from every label.

        Args:
            data: A `Data` or `HeteroData` with labels on nodes, a list of graphs, or `Tables`.
            y: [rows] or [rows, tasks], in place of `data.y`. Integers are classes, with −1 for
                unlabelled; floats are values.

        Returns:
            This estimator.

        Raises:
            ValueError: The data, the labels or a setting cannot be used. The message says which.

        Example:
            >>> Transfer().fit(data, y=x[:, 0]).predict(data).dtype
            dtype('float64')
        """
        if self.task is not None:
            checks.one_of("task", self.task, ("classes", "multilabel", "regression", "link"))
        dataset = _read(data, y, self.task, None)
        self.__dict__.pop("metrics_", None)
        self._evaluate = partial(evaluate, dataset, **self.get_params())
        if self.task == "link":  # the held-out pairs are only there to choose on
            dataset = split_links(dataset, self.seed)
            split = dataset.splits[0]._replace(valid=torch.arange(dataset.rows))
        else:
            rows = torch.arange(dataset.rows)
            dataset = replace(dataset, splits=dataset.splits or [Split(rows, rows[:0], rows[:0])])
            split = splits_of_run(dataset, 0, self.seed, self.split)[0]
        encoder = open_encoder(self.encoder, self.seed, Hardware.of(self.device))
        dataset = with_metric_to_choose_on(dataset, self.metric, is_own=True)
        fitter = Fitter(dataset, Preprocessor(self.directed), encoder, self.seed, self.finetune)
        arguments = {name: getattr(self, name) for name in ("task", "metric")}
        arguments |= {"split": int(self.split), "finetune": bool(self.finetune)}
        if not isinstance(self.encoder, Encoder):
            arguments["encoder"] = fspath(self.encoder)
        self.model_ = replace(fitter.fit(split)[0], arguments=arguments)
        return self

    @cached_property
    def metrics_(self) -> dict[str, Any]:
        """What the command writes to metrics.json: held-out scores, their interval and baselines.

        The first read fits twice more, with the graph and without it, on the data's own split or
        else on a seeded one. A pickle keeps them only if they were read before.

        Example:
            >>> sorted(Transfer().fit(data).metrics_["baselines"])
            ['majority', 'no_graph']
        """
        if not hasattr(self, "_evaluate"):
            raise NotFittedError("metrics_ needs the data of a `fit` by this very estimator")
        return self._evaluate()

    @property
    def classes_(self) -> np.ndarray:
        """The classes, [num_classes], in the order of `predict_proba`."""
        return class_names(self.model_.preprocessor.schema, self.model_.task.classes or [0, 1])

    def predict(self, data: Any, *, allow_new_graph: bool = False) -> np.ndarray:
        """Predict for each node, graph, or column of `edge_label_index`.

        Args:
            data: As for `fit`; labels are ignored. Nodes need their whole graph, old and new.
            allow_new_graph: Accept a graph that lacks most of the nodes that were fitted on.

        Returns:
            Classes or values, [rows] or [rows, tasks]. If nodes have kinds, the rows are those
            of the kinds that had labels.

        Raises:
            ValueError: The columns or the graph are not those of the fit.

        Example:
            >>> Transfer().fit(data).predict(data)[:4].tolist()
            [0, 1, 0, 1]
        """
        dataset, predictions = self._predicted(data, allow_new_graph)
        values = predictions.values
        values = (values > 0.5).long() if self.model_.task.name == "binary" else values
        return self._of_kinds(
            class_names(self.model_.preprocessor.schema, values.squeeze(1)), dataset
        )

    def predict_table(self, data: Any, *, allow_new_graph: bool = False) -> pd.DataFrame:
        """Predict, as a table like predictions.parquet.

        Args:
            data: As for `fit`; labels are ignored. Nodes need their whole graph, old and new.
            allow_new_graph: Accept a graph that lacks most of the nodes that were fitted on.

        Returns:
            A row for each node, graph or pair, with its id, prediction and probabilities.

        Raises:
            ValueError: As for `predict`.

        Example:
            >>> list(Transfer().fit(data).predict_table(data))
            ['id', 'prediction', 'probability_0', 'probability_1']
        """
        dataset, predictions = self._predicted(data, allow_new_graph)
        return with_names(predictions.table(), dataset, self.model_.preprocessor.labelled_kinds)

    def predict_proba(self, data: Any, *, allow_new_graph: bool = False) -> np.ndarray:
        """Predict probabilities.

        Args:
            data: As for `fit`; labels are ignored. Nodes need their whole graph, old and new.
            allow_new_graph: Accept a graph that lacks most of the nodes that were fitted on.

        Returns:
            [rows, classes], in the order of `classes_`. For many labels, each one's chance of 1.

        Raises:
            ValueError: The task is a regression; or as for `predict`.

        Example:
            >>> Transfer().fit(data).predict_proba(data).shape
            (30, 2)
        """
        dataset, (values, probabilities, _) = self._predicted(data, allow_new_graph)
        if self.model_.task.name == "regression":
            raise InputError("a regression has no probabilities. For classes, pass y as integers.")
        if probabilities is None:
            probabilities = torch.cat([1 - values, values], 1) if values.shape[1] == 1 else values
        return self._of_kinds(probabilities.numpy(), dataset)

    def transform(self, data: Any) -> np.ndarray:
        """Embed each node or graph. It needs no `fit`, but after one, all data share one space.

        Args:
            data: As for `fit`; labels are ignored.

        Returns:
            The encoder's output: [num_nodes, out_channels], or [num_graphs, 2 · out_channels].

        Raises:
            ValueError: The encoder is "none", or the columns are not those of the fit.

        Example:
            >>> Transfer().transform(data).shape
            (30, 256)
        """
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
        """`fit`, and then `transform` the same data.

        Args:
            data: As for `fit`.
            y: As for `fit`.

        Returns:
            As for `transform`.

        Example:
            >>> Transfer().fit_transform(data).shape
            (30, 256)
        """
        return self.fit(data, y).transform(data)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model, for `Transfer.load` and `allin-fast predict --model`.

        Args:
            folder: Where to. It is made if need be.
            overwrite: Replace an earlier run in that folder.

        Raises:
            ValueError: The estimator is not fitted, or the folder holds an earlier run.

        Example:
            >>> Transfer().fit(data).save(folder)
        """
        check_is_fitted(self, "model_")
        spared = [] if isinstance(self.encoder, Encoder) else [Path(self.encoder, output.ENCODER)]
        with output.claimed(Options(out=Path(folder), overwrite=overwrite)):
            output.write(Path(folder), {output.MODEL: self.model_.serialise()}, spared)

    @staticmethod
    def load(folder: str | PathLike[str], *, device: str | None = None) -> "Transfer":
        """Read a model from `save`, or from `allin-fast transfer`.

        Args:
            folder: The folder that holds model.safetensors.
            device: Where the encoder runs. None takes CUDA if there is one.

        Returns:
            A fitted estimator, with the arguments that it was fitted with.

        Raises:
            ValueError: The file is missing or damaged, or needs a newer release.

        Example:
            >>> Transfer(metric="f1").fit(data).save(folder)
            >>> Transfer.load(folder).metric
            'f1'
        """
        model = TransferModel.restore(*unpack(Path(folder, output.MODEL), "transfer"))
        arguments = _evident_arguments(model) | (model.arguments or {})
        loaded = Transfer(**arguments, device=device)
        loaded.model_ = model.to(Hardware.of(device))
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model, and not the data that `metrics_` would need."""
        return {
            name: value for name, value in super().__getstate__().items() if name != "_evaluate"
        }

    def _predicted(self, data: Any, allow_new_graph: bool) -> tuple[Dataset, Predictions]:
        dataset = self._unlabelled(data)
        return dataset, self.model_.predict(dataset, allow_new_graph).checked(dataset)

    def _of_kinds(self, values: np.ndarray, dataset: Dataset) -> np.ndarray:
        is_predicted = dataset.is_of(self.model_.preprocessor.labelled_kinds)
        return values if is_predicted.all() else values[is_predicted]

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
