"""`train` from Python."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
import torch

from ..core import checks
from ..data.collection import GraphCollection
from ..errors import InputError
from ..pipeline.encoding import pooled, prepare
from ..pipeline.method import Method
from ..training.method import Training
from ..training.model import TrainedModel
from ..training.settings import Settings, TrainOptions
from .estimator import Estimator
from .inference import for_level

Auto = Literal["auto"]


class Trainer(Estimator):
    """Train an ALL-IN model from scratch, for labels on nodes or graphs. It is `allin-fast train`.

    It has the methods of `Transfer`, but for `recommend`. A setting that is left at "auto" comes
    from the recipe, which finds some on validation. With no validation labels it finds them on a
    fifth of the training labels. The last epoch is then kept, with no smoothing or self-training.

    Args:
        recipe: "default" for the default network, or "paper" for the paper's model.
        task: "classes", "multilabel" or "regression". None guesses from y.
        metric: What to choose the epoch for: "acc", "f1", "rocauc", "ap", "rmse" or "mae".
        hidden_channels: The width of every layer.
        num_layers: The number of layers, after the default network's learned input.
        hops: The covariance is of this many hops. The paper's model has those of fewer too.
        projection_dim: The width of the random projection. None gives the expected operator.
        combine: How a layer joins its operators' outputs: "concat", "sum" or "shared".
        scale: How each covariance is normalised: "frobenius", "whitened" or "none".
        operators: Some of "I" (identity), "A" (adjacency) and "K" (covariances).
        edge_operators: Add covariances of the edge features.
        walk_length: The width of the structural encoding.
        structure_weight: How much a node's degree weighs in the learned input.
        residual_scale: How much a layer adds at first, where the learned input is 1.
        dropout: Dropout after each layer.
        input_dropout: Dropout on the features.
        epochs: The one that is best on validation is kept.
        lr: Adam's learning rate.
        muon_lr: Muon's, for the residual layers' weights. With 0 they are left to Adam.
        weight_decay: The L2 penalty.
        warmup: The share of the epochs over which the learning rate rises from zero.
        anneal: Lower the learning rate to zero along a cosine.
        eval_every: Epochs between validations.
        batch_size: The graphs in a step, or its labelled nodes, whose neighbours are then sampled.
            On nodes 0 takes the whole graph, as "auto" does for up to 500,000 nodes.
        smoothing: Smooth the outputs over the graph, as far as validation favours.
        self_training: The weight of confident predictions as extra targets.
        use_labels: Give each node the training labels of other nodes as features.
        precision: Of the products in training: "fp32", "tf32" or "bf16".
        cuda_graph: Replay each step from a CUDA graph.
        directed: As for `Transfer`, like the rest.
        split: Which of the data's splits or folds to use.
        seed: Determines every random draw.
        device: None takes CUDA if there is one.
        backend: The kernels: "auto", "triton", "cpu" or "torch".
        no_features: Ignore the features of nodes and edges.
        no_graph: Ignore the edges.
        runs: The number of runs behind `metrics_`.
        no_baselines: In `metrics_`, skip the fit without the edges.
        keep: Columns to use even though they copy the label.
        verbose: Show the command's messages and progress.

    Examples:
        >>> Trainer(epochs=20).fit(data).predict(data)[:4].tolist()
        [0, 1, 0, 1]
    """

    _OPTIONS = TrainOptions

    def __init__(
        self,
        recipe: str = "default",
        *,
        task: str | None = None,
        metric: str | None = None,
        hidden_channels: int | Auto = "auto",
        num_layers: int | Auto = "auto",
        hops: int | Auto = "auto",
        projection_dim: int | Auto | None = "auto",
        combine: str = "auto",
        scale: str = "auto",
        operators: tuple[str, ...] | str = "auto",
        edge_operators: bool | Auto = "auto",
        walk_length: int | Auto = "auto",
        structure_weight: float | Auto = "auto",
        residual_scale: float | Auto = "auto",
        dropout: float | Auto = "auto",
        input_dropout: float | Auto = "auto",
        epochs: int | Auto = "auto",
        lr: float | Auto = "auto",
        muon_lr: float | Auto = "auto",
        weight_decay: float | Auto = "auto",
        warmup: float | Auto = "auto",
        anneal: bool | Auto = "auto",
        eval_every: int | Auto = "auto",
        batch_size: int | Auto = "auto",
        smoothing: bool | Auto = "auto",
        self_training: float | Auto = "auto",
        use_labels: bool | Auto = "auto",
        precision: str = "fp32",
        cuda_graph: bool = False,
        directed: bool = False,
        split: int | None = 0,
        seed: int = 0,
        device: str | None = None,
        backend: str = "auto",
        no_features: bool = False,
        no_graph: bool = False,
        runs: int = 1,
        no_baselines: bool = False,
        keep: Sequence[str | int] = (),
        verbose: bool = False,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def transform(self, data: Any) -> np.ndarray:
        """Embed each node or graph with the trained model.

        Args:
            data: As for `predict`.

        Returns:
            The last layer: [num_nodes, hidden_channels], or [num_graphs, 2 · hidden_channels].

        Examples:
            >>> Trainer(epochs=2, hidden_channels=16).fit(data).transform(data).shape
            (30, 16)
        """
        graph = for_level(self._read(data), self.model_.level).graph
        model, encoder = self.model_, self.model_.model.encoder
        with torch.no_grad():
            scaled = model.preprocessor(graph)
            if model.level == "node":
                trainer = model.node_trainer(scaled, *model.known.labels_in(graph, True))
                return trainer.embeddings(torch.arange(graph.rows)).cpu().numpy()
            chunks = (prepare(encoder, each) for each in GraphCollection(scaled).chunks())
            return torch.cat([pooled(encoder(each.x, each), each) for each in chunks]).cpu().numpy()

    def _method(
        self, is_own: bool, level: str, options: TrainOptions, holds_out: bool = True
    ) -> Method:
        checks.one_of("recipe", options.recipe, ("default", "paper"))
        checks.one_of("precision", options.precision, ("fp32", "tf32", "bf16"))
        given = {n: v for n, v in self._arguments_for(Settings).items() if v != "auto"}
        if unset := [name for name, v in given.items() if v is None and name != "projection_dim"]:
            raise InputError(f'{unset[0]} cannot be None. "auto" takes the recipe\'s value.')
        given |= {"operators": tuple(given["operators"])} if "operators" in given else {}
        return Training(options, given, is_own)

    @staticmethod
    def _arguments_of(model: Any) -> dict[str, Any]:
        if not isinstance(model, TrainedModel):
            raise InputError("this model is from `transfer`: open it with Transfer.load")
        task = model.task.as_argument
        # The file does not say whether a default metric was asked for, which `score` would heed.
        usual = "rocauc" if len(model.task.classes) == 2 else "rmse"
        metric = None if model.task.metric == usual else model.task.metric
        shown = {"task": task, "metric": metric, "seed": model.model.encoder.seed}
        settings = asdict(model.settings)
        if not settings.pop("sampled") and model.level == "node":
            settings["batch_size"] = 0
        return (
            {"recipe": "default" if settings.pop("learned_input") else "paper"} | settings | shown
        )
