"""`transfer` from Python, on PyG's `Data` and datasets."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .. import checks
from ..data.features import Inputs
from ..data.links import split_links
from ..data.objects import from_pyg
from ..data.splits import splits_of_run
from ..errors import InputError
from ..storage import unpack
from ..training import output
from ..training.options import Options
from .applying import embeddings, for_level
from .fitted import Fitted, Predictions
from .fitting import Fitter, open_encoder, with_metric
from .viewer import Viewer


class Transfer(BaseEstimator):
    """A frozen encoder, and heads fitted on a PyG `Data` or, for labels on graphs, a dataset.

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
        encoder: str | PathLike[str] = "v1",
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
        dataset = from_pyg(data, y, self.task)
        if self.task == "link":  # the held-out pairs are only there to choose on
            dataset = split_links(dataset, self.seed)
            split = dataset.splits[0]._replace(valid=torch.arange(dataset.rows))
        else:
            split = splits_of_run(dataset, 0, self.seed, self.split)[0]
        encoder = open_encoder(self.encoder, self.seed, *self._hardware())
        dataset = with_metric(dataset, self.metric, is_own=True)
        self.model_ = Fitter(dataset, Inputs(self.directed), encoder, self.seed, self.finetune).fit(
            split
        )[0]
        return self

    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.model_.targets.classes or [0, 1])

    def predict(self, data: Any, *, allow_new_graph: bool = False) -> np.ndarray:
        """For each node, graph, or column of `edge_label_index`. Nodes need their whole graph."""
        values = self._predictions(data, allow_new_graph).values
        values = (values > 0.5).long() if self.model_.targets.task == "binary" else values
        return values.squeeze(1).numpy()

    def predict_proba(self, data: Any, *, allow_new_graph: bool = False) -> np.ndarray:
        """[rows, classes], in the order of `classes_`. For many labels, each one's chance of 1."""
        values, probabilities, _ = self._predictions(data, allow_new_graph)
        if self.model_.targets.task == "regression":
            raise InputError("a regression has no probabilities. For classes, pass y as integers.")
        if probabilities is None:
            probabilities = torch.cat([1 - values, values], 1) if values.shape[1] == 1 else values
        return probabilities.numpy()

    def transform(self, data: Any) -> np.ndarray:
        """The encoder's output for each node or graph. It needs no `fit`, but after one, the
        outputs for all data share one space."""
        dataset = from_pyg(data, None, "none")
        if hasattr(self, "model_"):
            dataset = for_level(dataset, "graph") if self.model_.level == "graph" else dataset
            return embeddings(dataset, self.model_.inputs, self.model_.viewer).numpy()
        encoder = open_encoder(self.encoder, self.seed, *self._hardware())
        return embeddings(
            dataset, Inputs(self.directed), Viewer(encoder, self.seed, self.directed)
        ).numpy()

    def fit_transform(self, data: Any, y: Any = None) -> np.ndarray:
        return self.fit(data, y).transform(data)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """For `Transfer.load` and `allin-fast predict --model`."""
        check_is_fitted(self, "model_")
        output.refuse_earlier_run(Options(out=Path(folder), overwrite=overwrite))
        output.write(Path(folder), {output.MODEL: self.model_.serialise()})

    @staticmethod
    def load(folder: str | PathLike[str], *, device: str | None = None) -> "Transfer":
        """A model from `save`, or from `allin-fast transfer`."""
        model = Fitted.restore(*unpack(Path(folder, output.MODEL), "transfer"))
        loaded = Transfer(directed=model.inputs.directed, seed=model.viewer.seed, device=device)
        loaded.model_ = model.to(*loaded._hardware())
        return loaded

    def _hardware(self) -> tuple[torch.device, str]:
        return Options(None if self.device is None else str(self.device)).hardware()[:2]

    def _predictions(self, data: Any, allow_new_graph: bool) -> Predictions:
        check_is_fitted(self, "model_")
        dataset = for_level(from_pyg(data, None, "none"), self.model_.level)
        return self.model_.predict(dataset, allow_new_graph)
