"""A graph with all that its nodes hold, and what has arrived since that was computed."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..adaptation.model import TransferModel
from ..core.memory import require_memory
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.tables.ids import first_counter, keys_by, normal_form
from ..edges.snapshot import Snapshot
from ..tasks.predictions import Predictions
from .growth import Arrival, Index, fingerprints, grown
from .passes import Known, obstacle, through
from .scopes import Local, States, Whole

# For each node at the peak: in any case, for each of its first 512 columns, and for an encoder.
_NODE_BYTES, _COLUMN_BYTES, _ENCODER_BYTES = 12_000, 150, 28_000
log = logging.getLogger(__name__)


@dataclass
class State:
    """Only `add` changes it, and only one thread at a time may call that."""

    model: Any
    count: int  # of the nodes, with those that have arrived
    read_graph: Callable[[], GraphData]  # a stored one is parsed only if it is needed
    index: Index
    has_weights: bool
    first_counter: int | None = None  # from which the nodes' keys count, if they do
    states: States | None = None  # None where each answer takes the whole graph
    answers: Predictions | None = None  # for the nodes of `graph`
    arrivals: list[Arrival] = field(default_factory=list)
    changed: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)  # rows of `states`
    later_answers: list[Predictions] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    @staticmethod
    @torch.no_grad()
    def of(model: Any, graph: GraphData) -> "State":
        """A model of nodes sees the labels in `graph.nodes.labels`, and no others."""
        state = State(
            model, graph.num_nodes, lambda: graph, Index.of(graph), graph.edges.weight is not None
        )
        if model.level == "link":
            return state
        state.answers = _predicted(model, graph)
        if reason := obstacle(model, graph):
            log.warning("Each answer will take the whole graph, since %s.", reason)
            return state
        width = 0 if graph.nodes.x is None else min(graph.nodes.x.shape[1], 512)
        encodes = isinstance(model, TransferModel) and model.extractor.encoder is not None
        needed = graph.num_nodes * (_NODE_BYTES + _COLUMN_BYTES * width + _ENCODER_BYTES * encodes)
        require_memory(needed, f"serving {graph.name}", "Use `predict`, or a part of the graph.")
        if graph.nodes.ids is not None:
            state.first_counter = first_counter(normal_form(graph.nodes.ids))
        scope = Whole(model.preprocessor(graph), state.keys(graph, torch.arange(graph.num_nodes)))
        through(model, scope, _known(model, graph), None, 0)
        state.states = scope.states()
        return state

    @cached_property
    def graph(self) -> GraphData:
        return self.read_graph()

    def grown(self, *more: Arrival) -> GraphData:
        return grown(self.graph, [*self.arrivals, *more])

    @cached_property
    def snapshot(self) -> tuple[GraphData, Snapshot]:
        """For a model of links."""
        return (graph := self.grown()), self.model.snapshot(graph)

    def keys(self, graph: GraphData, rows: Tensor) -> Tensor:
        """Those that the model's random probes go by."""
        extractor = getattr(self.model, "extractor", None)
        if graph.nodes.ids is None or extractor is None or not extractor.settings.goes_by_ids:
            return rows
        ids, first = graph.nodes.ids, self.first_counter
        if first is not None and ids.dtype.kind == "i" and 0 <= ids.min() <= ids.max() < 10**18:
            return torch.from_numpy(ids.astype(np.int64) - first)  # as below, but with no text
        return keys_by(normal_form(ids), first)

    @torch.no_grad()
    def answer(self, arrival: Arrival) -> Predictions:
        """For its new nodes, which come first. None of its labels is seen."""
        arrival = arrival._replace(graph=arrival.graph.with_nodes(labels=None))
        if self.states is None:
            return _predicted(self.model, self.grown(arrival)).at(arrival.rows[arrival.is_new])
        return self._passed(arrival, int(arrival.is_new.sum()))[0]

    @torch.no_grad()
    def add(self, arrival: Arrival) -> None:
        """Nothing changes unless all of it works."""
        changed, answers = {}, []
        if self.model.level == "link":
            self.model.nodes(arrival.graph)
        else:
            answers = [self.answer(arrival).checked("the new nodes")]
        if self.states is not None:
            scope = self._passed(arrival, 0)[1]
            rows = zip(scope.held(), scope.totals, strict=True)
            changed = dict(zip(arrival.rows.tolist(), rows, strict=True))
        ids = arrival.graph.nodes.ids
        hashes = [] if ids is None else fingerprints(arrival.graph).tolist()
        with self.lock:
            self.changed |= changed
            self.index.added |= dict(zip(hashes, arrival.rows.tolist(), strict=False))
            self.arrivals, self.later_answers = (
                [*self.arrivals, arrival],
                self.later_answers + answers,
            )
            self.count += int(arrival.is_new.sum())
            vars(self).pop("snapshot", None)

    def all_answers(self) -> Predictions:
        assert self.answers is not None
        values, probabilities, classes = zip(self.answers, *self.later_answers, strict=True)
        joined = (
            None if probabilities[0] is None else torch.cat([p.double() for p in probabilities])
        )
        return Predictions(torch.cat(values), joined, classes[0])

    def all_states(self) -> States | None:
        if self.states is None or not self.changed:
            return self.states
        rows, joined = torch.tensor(list(self.changed)), []
        for kept, changes in zip(
            self.states[:2], zip(*self.changed.values(), strict=True), strict=True
        ):
            more = kept.new_empty(self.count - len(kept), kept.shape[1])
            joined.append(torch.cat([kept, more]).index_put_((rows,), torch.stack(changes)))
        return self.states._replace(held=joined[0], totals=joined[1])

    def _passed(self, arrival: Arrival, count: int) -> tuple[Predictions, Local]:
        (graph, rows, is_new), states = arrival, self.states
        assert states is not None
        old = rows[~is_new]
        held, totals = (each[old.clamp(max=len(each) - 1)] for each in states[:2])
        with self.lock:
            for place, row in enumerate(old.tolist()):
                if row in self.changed:
                    held[place], totals[place] = self.changed[row]
        scaled, given = self.model.preprocessor(graph), states._replace(held=held, totals=totals)
        among = states.links.among(rows)
        scope = Local(scaled, len(rows) - len(old), self.keys(graph, rows), given, among)
        return through(self.model, scope, _known(self.model, graph), graph.nodes.x, count), scope


def _known(model: Any, graph: GraphData) -> Known:
    like, labels = model.known.labels, graph.nodes.labels
    if labels is None:
        return torch.zeros(0, dtype=torch.int64), like[:0]
    rows = (~labels.isnan().all(1)).nonzero()[:, 0]
    if model.task.classes:
        rows = rows[torch.isin(labels[rows, 0], torch.tensor(model.task.classes).double())]
    return rows, labels[rows].reshape(len(rows), *like.shape[1:]).to(like)


def _predicted(model: Any, graph: GraphData) -> Predictions:
    """`predict` would leave out the labels that the fit held out, but these are the user's word."""
    model = replace(model, known=model.known._replace(held=None))
    return model.predict(Dataset.unlabelled(graph), True).checked(graph.name)
