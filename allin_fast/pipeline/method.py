"""What the run loop asks of a way to fit models, and of the models that it gives."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

from torch import Tensor

from ..core.storage import Stored
from ..data.dataset import Dataset
from ..data.labels import Split
from ..data.preprocessing import Preprocessor
from ..distributed.ranks import ALONE, Ranks
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from .checkpoint import State
from .examples import Reasons, Recommended
from .hardware import Hardware

Curve = Sequence[Sequence[Any]]  # epoch, training loss and validation score


class RunContext(NamedTuple):
    hardware: Hardware
    ranks: Ranks = ALONE
    resumed: State | None = None  # the last that this fit gave to `keep`, before it was stopped
    keep: Callable[[State], None] = lambda state: None
    fixed_settings: State | None = None  # of a resumed run, which replace its recipe
    needs_predictions: bool = True  # else a fit may give those of no rows
    deadline: float = math.inf  # on `time.perf_counter`. No epoch starts after it, but the first


class Model(Protocol):
    @property
    def level(self) -> str: ...

    @property
    def task(self) -> Task: ...

    @property
    def preprocessor(self) -> Preprocessor: ...

    def to(self, hardware: Hardware) -> Self: ...

    def predict(self, dataset: Dataset, allow_new_graph: bool, ranks: Ranks = ALONE) -> Predictions:
        """On the main rank. Ranks can share only a model of nodes."""

    def stored(self) -> Stored: ...


class FitResult(NamedTuple):
    model: Model
    predictions: Predictions  # of no rows, except on the main rank
    dataset: Dataset  # with scaled features
    embeddings: Callable[[Tensor], Tensor]  # of these rows, for the report
    curve: Curve = ()
    details: State = {}  # noqa: RUF012  # for metrics.json; never changed
    reasons: Callable[[Tensor], Reasons] = lambda rows: Reasons()  # for the report's examples
    lists: Sequence[Recommended] = ()  # its examples, for links


class Method(Protocol):
    """`run` calls these in the order in which they stand here."""

    def check(self, hardware: Hardware) -> list[Path]:
        """Refuses what it can before the data is read. Returns the files that it reads."""

    def can_share(self, dataset: Dataset) -> bool:
        """Whether ranks can share the work."""

    def start(self, dataset: Dataset, context: RunContext) -> tuple[Dataset, dict[str, Any]]:
        """The dataset for all the runs, and the resolved settings."""

    def for_seed(self, dataset: Dataset, seed: int) -> Dataset:
        """The rows and the metric on which this run is scored."""

    def fit(self, dataset: Dataset, split: Split, seed: int, context: RunContext) -> FitResult: ...

    def without_graph(self) -> "Method":
        """The same method under --no-graph, yet to be started."""
