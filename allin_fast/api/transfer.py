"""`transfer` from Python."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..adaptation.fitting import open_encoder
from ..adaptation.settings import TransferSettings
from ..errors import InputError
from ..nn.encoder import Encoder
from ..pipeline import output
from ..pipeline.hardware import Hardware
from ..pipeline.method import Method
from ..pipeline.options import RunOptions
from ..training.model import TrainedModel
from .estimator import Estimator
from .inference import embeddings, extractor_of, for_embedding, untrained_extractor
from .inputs import read_data
from .methods import transfer_method
from .recommendation import recommend
from .runs import logged


class Transfer(Estimator):
    """Predict labels on nodes, graphs or edges, or links, with nothing to tune.

    It is `allin-fast transfer`: small models on the features, on neighbours' means and on known
    labels; or for edges, links and databases, boosted trees.

    Args:
        encoder: The shipped "v1", a folder from `pretrain`, "random" or "none". With "auto", "v1"
            serves `transform` and `finetune`, and predictions otherwise need none.
        preset: "best" adds trained networks, for nodes and graphs. It takes minutes, not seconds.
        time_limit: With that preset, the seconds after which a fit stops training.
        task: "classes", "multilabel", "regression" or "link". None guesses from y.
        metric: What to choose for: "acc", "f1", "rocauc", "ap", "rmse", "mae", "mrr" or "hits@K".
        finetune: Train the encoder on the training labels first.
        directed: Keep the edges as given. Otherwise: no loops, and one edge each way for each pair.
        split: Which of the data's splits or folds to use. With None, `metrics_` takes split i in
            run i, or every fold.
        seed: Determines every random draw.
        device: Where the work runs. None takes CUDA if there is one.
        backend: The kernels: "auto", "triton", "cpu" or "torch".
        no_features: Ignore the features of nodes and edges.
        no_graph: Ignore the edges.
        runs: The number of runs behind `metrics_`, with seeds from `seed` onward.
        no_trees: For labels on nodes, leave out the forest and the boosted trees.
        new_only: For links, learn only pairs that have no edge yet, even where links repeat.
        no_baselines: In `metrics_`, skip the fit without the edges.
        keep: Columns to use even though they copy the label. For arrays, give their numbers.
        verbose: Show the command's messages and progress.

    Examples:
        >>> Transfer().fit(data).predict(data).shape
        (30,)
    """

    _OPTIONS, _TASKS = RunOptions, (*Estimator._TASKS, "link")  # noqa: SLF001

    def __init__(
        self,
        encoder: str | PathLike[str] | Encoder = "auto",
        *,
        preset: str = "default",
        time_limit: float | None = None,
        task: str | None = None,
        metric: str | None = None,
        finetune: bool = False,
        directed: bool = False,
        split: int | None = 0,
        seed: int = 0,
        device: str | None = None,
        backend: str = "auto",
        no_features: bool = False,
        no_graph: bool = False,
        runs: int = 1,
        no_baselines: bool = False,
        no_trees: bool = False,
        new_only: bool = False,
        keep: Sequence[str | int] = (),
        verbose: bool = False,
    ) -> None:
        self.encoder, self.task, self.metric, self.finetune = encoder, task, metric, finetune
        self.directed, self.split, self.seed, self.device = directed, split, seed, device
        self.backend, self.no_features, self.no_graph = backend, no_features, no_graph
        self.runs, self.no_baselines, self.verbose = runs, no_baselines, verbose
        self.no_trees, self.keep, self.new_only = no_trees, keep, new_only
        self.preset, self.time_limit = preset, time_limit

    def transform(self, data: Any) -> np.ndarray:
        """Embed each node or graph. It needs no `fit`, but after one, all data share one space.

        Args:
            data: As for `fit`; labels are ignored.

        Returns:
            The encoder's output: [num_nodes, out_channels], or [num_graphs, 2 · out_channels].

        Raises:
            ValueError: The encoder is "none", or the columns are not those of the fit.

        Examples:
            >>> Transfer().transform(data).shape
            (30, 256)
        """
        hardware = Hardware.of(self.device, self.backend)
        if hasattr(self, "model_"):
            inputs, extractor = self.model_.preprocessor, extractor_of(self.model_, hardware)
            graph = for_embedding(self._read(data), self.model_.level)
        else:
            inputs = self._options().preprocessor()
            extractor = untrained_extractor(self.encoder, self.seed, self.directed, hardware)
            graph = for_embedding(read_data(data, None, "none", None, not self.no_features), None)
        return embeddings(graph, inputs, extractor).numpy().copy()

    def recommend(
        self, data: Any, k: int = 10, *, sources: Any = None, new_only: bool = False
    ) -> pd.DataFrame:
        """List each node's most likely links. It needs task="link".

        Args:
            data: As for `fit`. The links that it has are left out, unless links repeat in time.
            k: How many targets to list for each node.
            sources: The ids of the nodes to do it for; for arrays, row numbers. None takes all.
                An id with no edge yet gets a list from its features, or of what is popular now.
            new_only: Leave out the links that it has, even where links repeat.

        Returns:
            A row for each pair, with `id`, `source`, `target`, `rank` and `score`.

        Raises:
            ValueError: The model is not one of links.

        Examples:
            >>> Transfer(task="link").fit(data).recommend(data, 3, sources=[0, 1]).shape
            (6, 5)
        """
        with logged(self.verbose):
            graph = self._read(data).graph
            return recommend(self.model_, graph, k, sources, new_only)

    def _method(
        self, is_own: bool, level: str, options: RunOptions, holds_out: bool = True
    ) -> Method:
        arguments = self._arguments_for(TransferSettings)
        if not isinstance(self.encoder, Encoder):
            arguments["encoder"] = fspath(self.encoder)
        return transfer_method(TransferSettings(**arguments), options, is_own, level, holds_out)

    def _inputs(self) -> list[Path]:
        return [] if isinstance(self.encoder, Encoder) else [Path(self.encoder, output.ENCODER)]

    @staticmethod
    def _arguments_of(model: Any) -> dict[str, Any]:
        if isinstance(model, TrainedModel):
            raise InputError("this model is from `train`: open it with Trainer.load")
        stored = model.arguments or {}
        if not hasattr(model, "extractor"):
            return stored
        # Where the arguments were not stored, the model itself shows most of them.
        task = model.task.as_argument
        shown = {"task": "link" if model.level == "link" else task, "metric": model.task.metric}
        shown["encoder"] = stored.get("encoder") or _named(
            model.extractor.encoder, model.extractor.seed
        )
        return shown | {"seed": model.extractor.seed} | stored


def _named(encoder: Encoder | None, seed: int) -> str | Encoder:
    """An encoder's name, if it has one."""
    if encoder is None:
        return "none"
    for name in "v1", "random":
        known = open_encoder(name, seed, Hardware.of("cpu"))
        assert known is not None
        is_alike = known.config == encoder.config
        if is_alike and all(map(torch.equal, known.parameters(), encoder.parameters())):
            return name
    return encoder
