"""What `Transfer` and `Trainer` share: fitting by a `Method`, and judging the fit."""

import inspect
from abc import abstractmethod
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.validation import check_is_fitted

from ..core import checks
from ..core.seeding import seeded
from ..core.storage import pack
from ..data.dataset import Dataset
from ..data.labels import Split
from ..data.splits import splits_of_run
from ..migrations.pickles import stored_model
from ..pipeline import output
from ..pipeline.hardware import Hardware
from ..pipeline.method import FitResult, Method, RunContext
from ..pipeline.options import Options, RunOptions
from ..pipeline.report import mapped_rows
from .evaluation import Evaluation, Report, evaluate, for_files
from .inference import open_model, restored
from .inputs import PublicDataset, read_for_fit
from .predicting import Predicting
from .runs import in_precision, logged, run_method


class Estimator(Predicting):
    _OPTIONS: ClassVar[type[RunOptions]]
    _TASKS: ClassVar[tuple[str, ...]] = "classes", "multilabel", "regression"
    task: str | None
    no_features: bool
    keep: Any
    device: str | None
    backend: str

    @torch.inference_mode(False)
    def fit(self, data: Any, y: Any = None) -> Self:
        """Learn from the data's own split, as the command does; or without one, from every label.

        Args:
            data: `(nodes, edges)` as frames or as arrays, `Tables`, a networkx graph, an adjacency
                matrix, PyG's `Data` or `HeteroData`, a list of graphs, a file or a `PublicDataset`.
            y: The name of a column or an attribute, or labels in place of the data's own. A Series
                is aligned by its index, a dict by its ids, and a list by position, and each is read
                as a column is. In an array, floats are values, and the integer −1 is unlabelled.

        Returns:
            This estimator.

        Raises:
            ValueError: The data, the labels or a setting cannot be used. The message says which.

        Examples:
            >>> Transfer().fit(data, y=x[:, 0] + x[:, 1]).predict(data).dtype
            dtype('float64')
        """
        options, is_own = self._options(), not isinstance(data, PublicDataset)
        hardware = Hardware.of(options.device, options.backend)
        with logged(self.verbose), in_precision(options), seeded(options.seed, hardware.device):
            dataset = read_for_fit(data, y, self.task, not self.no_features, self.keep)
            # A copy, so that later changes to this estimator do not reach `metrics_`.
            method_for = partial(type(self)(**self.get_params())._method, is_own, dataset.level)  # noqa: SLF001
            has_split = bool(dataset.labels.splits) or dataset.graph.edges.part is not None
            method, context = method_for(options, has_split), RunContext(hardware)
            method.check(hardware)
            whole = dataset if has_split else _with_all_for_training(dataset)
            scored = method.for_seed(method.start(whole, context)[0], options.seed)
            split = splits_of_run(scored, 0, options.seed, options.split)[0]
            if scored.level == "link" and not has_split:  # any held-out pairs are to choose on
                split = Split(split.train, torch.arange(scored.rows), split.test[:0])
            context = context._replace(needs_predictions=len(split.test) > 0)
            result = method.fit(scored, split, options.seed, context)
            first = _kept(result) if len(split.test) else None
        if first is None:  # a seeded split takes the place of one that tests nothing
            dataset = Dataset(
                dataset.graph.with_edges(part=None), replace(dataset.labels, splits=[])
            )
        self._adopt(result.model, partial(evaluate, method_for, dataset, options, first))
        return self

    def run(
        self,
        data: Any,
        y: Any = None,
        *,
        out: str | PathLike[str],
        overwrite: bool = False,
        resume: bool = False,
        checkpoint_every: float = 120,
    ) -> Self:
        """Do just what the command does: hold out labels, fit, score, and write its folder.

        Args:
            data: As for `fit`.
            y: As for `fit`.
            out: The folder for the predictions, metrics, report, model and checkpoint.
            overwrite: Replace an earlier run in that folder.
            resume: Go on from the checkpoint in that folder.
            checkpoint_every: Seconds between checkpoints.

        Returns:
            This estimator, with the first run's model. Under torchrun, only the first rank has it.

        Examples:
            >>> round(Transfer().run(data, out=folder).metrics_["test"], 2)
            1.0
        """
        how = {"overwrite": overwrite, "resume": resume, "checkpoint_every": checkpoint_every}
        options = self._options(out=(out := Path(out).expanduser()), **how)
        with logged(self.verbose), seeded(options.seed):
            dataset = for_files(read_for_fit(data, y, self.task, not self.no_features, self.keep))
            method = self._method(not isinstance(data, PublicDataset), dataset.level, options)
            is_main = run_method(method, lambda: dataset, options) is not None
        if is_main:
            model = open_model(out).to(Hardware.of(options.device, options.backend))
            self._adopt(model, Evaluation.read(out))
        return self

    @property
    def metrics_(self) -> dict[str, Any]:
        """What the command writes to metrics.json: held-out scores, their interval and baselines.

        The first read fits once more without the graph. If `fit` held out no labels, it also fits
        on a seeded 60/20/20 split. A pickle keeps the result only if it was read before.

        Examples:
            >>> sorted(Transfer().fit(data).metrics_["baselines"])
            ['majority', 'no_graph']
        """
        return self._evaluated().metrics

    def report(self) -> Report:
        """The page of scores, errors and explanations for the fit behind `metrics_`.

        Returns:
            A page that Jupyter shows. Elsewhere, call its `save(path)`.

        Examples:
            >>> "Confusion matrix" in Transfer().fit(data).report().html
            True
        """
        return self._evaluated().report

    def fit_transform(self, data: Any, y: Any = None) -> np.ndarray:
        """`fit`, and then `transform` the same data.

        Args:
            data: As for `fit`.
            y: As for `fit`.

        Returns:
            As for `transform`.

        Examples:
            >>> Transfer().fit_transform(data).shape
            (30, 256)
        """
        return self.fit(data, y).transform(data)

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model, for `load` and for `allin-fast predict --model`.

        Args:
            folder: Where to. It is made if need be.
            overwrite: Replace an earlier run in that folder.

        Raises:
            ValueError: The estimator is not fitted, or the folder holds an earlier run.

        Examples:
            >>> Transfer().fit(data).save(folder)
        """
        check_is_fitted(self)
        folder = Path(folder).expanduser()
        with output.claimed(Options(out=folder, overwrite=overwrite)):
            output.write(folder, {output.MODEL: pack(*self.model_.stored())}, self._inputs())

    @classmethod
    def load(cls, folder: str | PathLike[str], *, device: str | None = None) -> Self:
        """Read a model from `save`, or from the command.

        Args:
            folder: The folder that holds model.safetensors.
            device: Where it runs. None takes CUDA if there is one.

        Returns:
            A fitted estimator, with arguments that would fit it again.

        Raises:
            ValueError: The file is missing or damaged, or needs a newer release.

        Examples:
            >>> Transfer(metric="f1").fit(data).save(folder)
            >>> Transfer.load(folder).metric
            'f1'
        """
        model = open_model(Path(folder))
        inputs = model.preprocessor
        evident = {"no_features": not inputs.with_features, "no_graph": not inputs.with_edges}
        loaded = cls(
            **cls._arguments_of(model) | evident | {"directed": inputs.directed}, device=device
        )
        loaded.model_ = model.to(Hardware.of(device))
        return loaded

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if (self.model_.task.name if hasattr(self, "model_") else self.task) == "regression":
            return replace(tags, estimator_type="regressor", regressor_tags=RegressorTags())
        return replace(tags, estimator_type="classifier", classifier_tags=ClassifierTags())

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model as its file does, and not the data that `metrics_` needs."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = self.model_.stored()
        return state | {"_evaluation": None} if callable(state.get("_evaluation")) else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An argument that the pickle lacks gets its default."""
        defaults = {n: p.default for n, p in inspect.signature(type(self)).parameters.items()}
        super().__setstate__(defaults | state)
        if "model_" in state:
            model = restored(*stored_model(state["model_"]))
            self.model_ = model.to(Hardware.of(self.device, self.backend))

    def _options(self, **others: Any) -> RunOptions:
        if self.task is not None:
            checks.one_of("task", self.task, self._TASKS)
        return self._OPTIONS(**self._arguments_for(self._OPTIONS), **others)

    def _arguments_for(self, flags: Any) -> dict[str, Any]:
        """Those that are fields of this dataclass. A grid of them may hold NumPy's numbers."""
        found = {
            each.name: vars(self)[each.name] for each in fields(flags) if each.name in vars(self)
        }
        return {n: v.item() if isinstance(v, np.generic) else v for n, v in found.items()}

    def _adopt(self, model: Any, evaluation: Any) -> None:
        self.model_, self._evaluation = model, evaluation

    @torch.inference_mode(False)
    def _evaluated(self) -> Evaluation:
        if (found := getattr(self, "_evaluation", None)) is None:
            raise NotFittedError(
                "metrics_ and report need the data of a `fit` by this very estimator"
            )
        if callable(found):
            with logged(self.verbose):
                self._evaluation = found()
        return self._evaluation

    def _inputs(self) -> list[Path]:
        """The files that `save` must spare."""
        return []

    @abstractmethod
    def _method(self, is_own: bool, level: str, options: Any, holds_out: bool = True) -> Method: ...

    @staticmethod
    @abstractmethod
    def _arguments_of(model: Any) -> dict[str, Any]: ...


def _with_all_for_training(dataset: Dataset) -> Dataset:
    rows = torch.arange(dataset.rows)
    return dataset.with_labels(splits=[Split(rows, rows[:0], rows[:0])], folds=0)


@torch.no_grad()
def _kept(result: FitResult) -> FitResult:
    """Without the matrices behind its embeddings, of which the report needs only a few rows."""
    drawn = result.embeddings(mapped_rows(result.dataset.rows))
    return result._replace(embeddings=lambda _: drawn)
