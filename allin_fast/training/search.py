"""One fit: a short trial of each candidate, the winner in full, and the best model of them all."""

import logging
import time
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import torch
from tqdm import tqdm

from ..core.progress import is_silent
from ..core.seeding import seeded
from ..data.dataset import Dataset
from ..data.labels import Split
from ..data.splits import held_out
from ..errors import as_input_error, is_out_of_memory
from ..operators.operators import Operators
from ..pipeline.checkpoint import State
from ..pipeline.method import Curve, RunContext
from ..pipeline.trend import Trend
from ..tasks.metrics import signed_score
from ..tasks.predictions import Predictions
from ..tasks.task import Task
from .graphs import GraphTrainer
from .loop import AnyTrainer, Execution, finite, train
from .nodes import NodeTrainer
from .predictor import Predictor
from .recipes import Candidate
from .rows import RowTrainer, takes_rows_alone
from .sampled import SampledTrainer
from .settings import Settings

_LEAST_HELD_OUT = 20  # labels. A choice on fewer would be chance
log = logging.getLogger(__name__)


class Search(NamedTuple):
    """The candidates under the user's settings. With only one, there are no trials."""

    candidates: list[Candidate]
    given: dict[str, Any]

    @staticmethod
    def of(recipe: list[Candidate], given: dict[str, Any]) -> "Search":
        found: dict[Settings, Candidate] = {}
        for trial, full in recipe:
            full = replace(full, **given)
            trial = replace(replace(trial, **given), epochs=min(trial.epochs, full.epochs))
            found.setdefault(full, Candidate(trial, full))
        return Search(list(found.values()), given)

    @property
    def every_settings(self) -> list[Settings]:
        if len(self.candidates) == 1:
            return [self.candidates[0].full]
        return [each for candidate in self.candidates for each in candidate]

    @property
    def searched(self) -> list[str]:
        """The names of the settings that validation chooses."""
        values = [asdict(each) for each in self.every_settings]
        differing = (name for name in values[0] if len({each[name] for each in values}) > 1)
        return [name for name in differing if name not in self.given]

    def described(self, settings: Settings) -> dict[str, Any]:
        return {name: getattr(settings, name) for name in self.searched}


@dataclass(frozen=True)
class Fit:
    trainer: AnyTrainer  # with its model at the best epoch
    predictions: Predictions  # of no rows, except on the main rank
    curve: Curve
    best_epoch: int
    seconds: float
    tried: list[dict[str, Any]]  # the searched settings and the validation score of each attempt


class Fitting:
    """A checkpoint holds the scores so far, the best model so far, and the loop's own state."""

    def __init__(
        self,
        dataset: Dataset,
        task: Task,
        trend: Trend | None,
        seed: int,
        executions: dict[Settings, Execution],
        context: RunContext,
    ) -> None:
        self.dataset, self.task, self.trend, self.seed = dataset, task, trend, seed
        self.executions, self.context = executions, context
        resumed = context.resumed or {}
        self.started = time.perf_counter() - resumed.get("seconds", 0)
        self.scores: list[float | None] = list(resumed.get("scores", []))
        self.leader: State | None = resumed.get("leader")  # the best trial's `best` and `curve`
        self.prepared: Operators | None = None

    def fit(self, search: Search, split: Split) -> Fit:
        # Without validation labels, the trials are judged on some of the training labels.
        judged = (
            split if len(split.valid) else held_out(self.dataset.labels, split.train, self.seed)
        )
        can_choose = len(search.candidates) > 1 and len(judged.valid) >= _LEAST_HELD_OUT
        trials = [each.trial for each in search.candidates] * can_choose
        winner = self._winner(trials, judged) if trials else 0
        settings = search.candidates[winner].full
        attempts = list(zip(trials, self.scores, strict=False))  # a deadline may cut them short
        is_usable = bool(trials) and judged is split  # the winner's trial could be the model
        is_usable = is_usable and (
            trials[winner].epochs == settings.epochs or "epochs" not in search.given
        )

        trainer = None
        if not is_usable or trials[winner] != settings:
            with self._bar(f"seed {self.seed}", settings.epochs) as bar:
                trainer, best, curve = self._train(settings, split, bar)
            attempts += [(settings, best["valid"])] * bool(trials)
        if trainer is None or (is_usable and self._beats(self.scores[winner], best["valid"])):
            assert self.leader is not None
            del trainer
            with seeded(self.seed, self.context.hardware.device):
                trainer = self._trainer(trials[winner], split)
            best, curve = self.leader["best"], self.leader["curve"]

        trainer.model.eval().load_state_dict(best["weights"])
        with torch.no_grad():
            outputs = trainer.outputs()
        finite(float(outputs.sum()), self.seed, best["epoch"])
        tried = [search.described(each) | {"valid": score} for each, score in attempts]
        seconds = time.perf_counter() - self.started
        return Fit(trainer, self.task.predictions(outputs), curve, best["epoch"], seconds, tried)

    def _winner(self, trials: list[Settings], split: Split) -> int:
        """The earlier one, of two that are level."""
        with self._bar(f"seed {self.seed}, search", sum(each.epochs for each in trials)) as bar:
            bar.update(sum(each.epochs for each in trials[: len(self.scores)]))
            for number in range(len(self.scores), len(trials)):
                best, curve = self._train(trials[number], split, bar)[1:]
                if self.leader is None or self._beats(best["valid"], self.leader["best"]["valid"]):
                    self.leader = {"number": number, "best": best, "curve": curve}
                self.scores = [*self.scores, best["valid"]]
                if time.perf_counter() >= self.context.deadline:
                    break
        assert self.leader is not None
        return self.leader["number"]

    def _beats(self, score: float | None, other: float | None) -> bool:
        """A score is None if the validation labels do not define it."""
        if score is None or other is None:
            return False
        return signed_score(self.dataset.labels.metric, score - other) > 0

    def _train(
        self, settings: Settings, split: Split, bar: tqdm
    ) -> tuple[AnyTrainer, State, Curve]:
        outer, self.context = self.context, self.context._replace(resumed=None)
        latest, done = outer.resumed, bar.n

        def keep(state: State) -> None:
            nonlocal latest
            latest, seconds = state, time.perf_counter() - self.started
            outer.keep(state | {"scores": self.scores, "leader": self.leader, "seconds": seconds})

        def attempt() -> tuple[AnyTrainer, State, Curve]:
            context = outer._replace(keep=keep, resumed=latest)
            with seeded(self.seed, outer.hardware.device):
                trainer, execution = self._trainer(settings, split), self.executions[settings]
                return trainer, *train(trainer, self.seed, execution, context, bar)

        try:
            return attempt()
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or not self._could_take_chunks(settings):
                raise
        # Out here the failed step's tensors are freed, which the traceback held.
        log.warning("A whole step ran out of memory, so training goes on in chunks of rows.")
        others = list(filter(self._could_take_chunks, self.executions))  # they are as large
        self.executions.update(dict.fromkeys(others, Execution(is_chunked=True)))
        bar.n = done
        return attempt()

    def _could_take_chunks(self, settings: Settings) -> bool:
        graph, is_plain = self.dataset.graph, self.executions[settings] == Execution()
        is_whole = not settings.sampled and not takes_rows_alone(graph, settings)
        return is_plain and is_whole and graph.ptr is None

    def _trainer(self, settings: Settings, split: Split) -> AnyTrainer:
        dataset = self.dataset
        hardware = self.context.hardware
        pools = self.dataset.graph.ptr is not None
        with as_input_error():
            model = Predictor(settings, self.task.width, pools, self.seed, hardware.requested)
            about = model.to(hardware.device), dataset, split, self.task, settings
            if pools:
                return GraphTrainer(*about, self.context.ranks)
            if takes_rows_alone(dataset.graph, settings):
                return RowTrainer(*about, self.trend)
            trainer: NodeTrainer
            if settings.sampled:
                trainer = SampledTrainer(*about, self.context.ranks, self.trend, self.prepared)
            else:
                is_chunked = self.executions[settings].is_chunked
                trainer = NodeTrainer(*about, is_chunked, trend=self.trend, prepared=self.prepared)
        self.prepared = trainer.operators  # candidates differ in nothing that is prepared
        return trainer

    @staticmethod
    def _bar(title: str, epochs: int) -> tqdm:
        return tqdm(desc=title, total=epochs, unit="epoch", mininterval=1, disable=is_silent())
