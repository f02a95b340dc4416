"""Full-graph steps and predictions for labels on nodes. Matrices have this rank's rows."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..core.memmap import within
from ..data.dataset import Dataset
from ..data.labels import Split
from ..nn.chunked.stack import ChunkedStack
from ..operators.last_hop import LastHopOperators
from ..operators.operators import Operators
from ..ops.backends import choose
from ..ops.join import join
from ..pipeline.encoding import edge_features, graph_of, on_host
from ..pipeline.trend import Trend
from ..tasks.metrics import measure, signed_score
from ..tasks.task import Classes, Task
from .cuda_graph import Step
from .labels import UNLABELLED_EVERY, label_folds, label_hops
from .predictor import Predictor
from .settings import Settings
from .smoothing import Pick, adjacent_in, smoothed

SMOOTHING_STRENGTHS = 0.0, 0.5, 0.8, 0.9
_LIGHT_SMOOTHING = 0.3  # the default network tries this too
CONFIDENT, SELF_TRAINING_RAMP = 0.8, 50  # a probability; epochs
_FEW_SCORED = 0.25  # of the nodes. For more, a pruned copy of the graph is not worth its memory
_IGNORED = -100  # by torch's cross-entropy

PseudoLabels = tuple[Tensor, Tensor]  # probabilities, and a weight for each node


class NodeTrainer:
    def __init__(
        self,
        model: Predictor,
        dataset: Dataset,
        split: Split,
        task: Task,
        settings: Settings,
        is_chunked: bool = False,
        stays_on_host: bool = False,
        trend: Trend | None = None,
        prepared: Operators | None = None,
    ) -> None:
        """`stays_on_host` is for blocks or samples of a graph that may be larger than the GPU.
        `prepared` are the operators of another default network, with the same K and structure."""
        assert dataset.graph.nodes.x is not None
        self.model, self.dataset, self.split = model, dataset, split
        self.task, self.settings, self.partition = task, settings, dataset.graph.partition
        self.preparer = on_host(model.encoder) if stays_on_host else model.encoder
        device = self.preparer.projection_seed.device
        self.graph = graph_of(dataset.graph, device) if prepared is None else prepared.graph
        self.x = dataset.graph.nodes.x.to(device) if prepared is None else prepared.x
        self.train = split.train.to(device)
        self.y = task.encode(dataset.labels.y[split.train]).to(device)
        self.trend = None if trend is None else trend.at(self.x)  # the network learns the rest
        if self.trend is not None:
            self.y = self.y - self.partition.picked(self.trend, self.train)
        self.own_train, self.folds = self.partition.ascending(self.train), label_folds(settings)
        self.count = task.count(self.y)
        self.gap = torch.nan if self.y.is_floating_point() else _IGNORED
        self.targets = self._targets(torch.ones_like(self.train, dtype=torch.bool))
        self.operators = self._prepare(prepared)
        model.calibrate(self.operators, self.partition.ranks)
        self.chunked = ChunkedStack(model.encoder, self.operators) if is_chunked else None
        self.pseudo_labels: PseudoLabels | None = None
        self._states: Tensor | None = None  # the encoder's, behind `outputs`
        self._gathered: list[Tensor] | None = None
        # A captured step sees only changes in place, so these tensors are never replaced.
        self.ramp, self.step = torch.zeros((), device=device), partial(self._loss, None)

    def _prepare(self, prepared: Operators | None) -> Operators:
        """With all the training labels shown, if any are."""
        is_shown = torch.ones_like(self.train, dtype=torch.bool)
        labels = self._labels(is_shown) if self.settings.use_labels else None
        if prepared is None:
            x = self.x if labels is None or self.settings.learned_input else self._beside(labels)
            features = edge_features(self.preparer, self.dataset.graph)
            features = None if features is None else features.to(x.device)
            prepared = self.preparer.prepare(x, self.graph, edge_attr=features)
        return prepared.with_labels(labels) if isinstance(prepared, LastHopOperators) else prepared

    def steps(self, epoch: int) -> list[Step]:
        self.ramp.fill_(min(1, epoch / SELF_TRAINING_RAMP))
        if self.settings.use_labels and self.settings.learned_input:
            hides_all = epoch % UNLABELLED_EVERY == UNLABELLED_EVERY // 2
            hides_all = hides_all and not self.dataset.graph.nodes.is_featureless
            return [partial(self._loss, self.pseudo_labels, hides_all)]
        return [self.step]

    def _loss(self, pseudo_labels: PseudoLabels | None, hides_all: bool = False) -> Tensor:
        operators, targets = self.operators, self.targets
        count: Any = self.count
        scored = (
            self.own_train[1] if len(self.y) <= _FEW_SCORED * self.dataset.graph.num_nodes else None
        )
        if self.settings.use_labels:
            folds = 1 if hides_all else self.folds
            is_hidden = torch.randperm(len(self.y), device=self.y.device) % folds == 0
            operators, targets = self._showing(~is_hidden), self._targets(is_hidden)
            count = -(-len(self.y) // folds)
            if self.y.is_floating_point():  # some of a row's labels may be missing
                count = (~self.y.isnan() & is_hidden[:, None]).sum().clamp(min=1)
        if (chunked := self._chunked(operators)) is None:
            h = self.model.encoder(operators.x, operators)
            return self._loss_of(h, targets, pseudo_labels, operators.backend, count)

        def share(h: Tensor, span: slice) -> Tensor:
            guesses = pseudo_labels and (pseudo_labels[0][span], pseudo_labels[1][span])
            return self._loss_of(h, targets[span], guesses, chunked.backend, count)

        return chunked.backpropagate(share, scored if pseudo_labels is None else None)

    def _targets(self, is_target: Tensor) -> Tensor:
        """For every node: these training labels, and gaps that a loss skips."""
        (places, rows), gap = self.own_train, self.gap
        labels = self.y[places].where(is_target[places].view(-1, *[1] * (self.y.dim() - 1)), gap)
        return labels.new_full((len(self.x), *labels.shape[1:]), gap).index_copy_(0, rows, labels)

    def _loss_of(
        self,
        h: Tensor,
        targets: Tensor,
        pseudo_labels: PseudoLabels | None,
        backend: str,
        count: Any,
    ) -> Tensor:
        if pseudo_labels is None:
            return self.model.loss(h, targets, self.task, backend, count)
        outputs = self.model.on_nodes(h, backend)
        loss = self.task.loss(outputs, targets, count)
        misfit = nn.functional.cross_entropy(outputs, pseudo_labels[0], reduction="none")
        return loss + self.ramp * (misfit * pseudo_labels[1]).sum() / self.dataset.graph.num_nodes

    def validate(self) -> float | None:
        """Also chooses the smoothing, and renews the pseudo-labels for self-training."""
        rows = self.split.valid
        strengths: tuple[float, ...]
        strengths = SMOOTHING_STRENGTHS if self.settings.smoothing else (0.0,)
        strengths += (_LIGHT_SMOOTHING,) * (self.settings.smoothing and self.settings.learned_input)
        pick, outputs = partial(self.partition.picked, nodes=rows), self._outputs(self.operators)
        if guesses := self.settings.self_training and isinstance(self.task, Classes):
            candidates = self._smoothed(outputs, strengths)
            picked = [pick(each) for each in candidates]
        else:
            picked = self._smoothed(outputs, strengths, pick)
        scores = [self.task.score(each, self.dataset.labels, rows) for each in picked]
        if scores[0] is None:
            return None
        best = max(
            range(len(scores)),
            key=lambda i: signed_score(self.dataset.labels.metric, scores[i] or 0),
        )
        self.model.smoothing.fill_(strengths[best])
        if guesses and isinstance(self.task, Classes):
            # The less accurate the model, the less its pseudo-labels count.
            probabilities = candidates[best].softmax(1)
            accuracy = measure(
                "acc", self.dataset.labels.y[rows, None], self.task.decide(picked[best])
            )
            weight = self.settings.self_training * (accuracy or 0) ** 2
            weights = (probabilities.amax(1) > CONFIDENT) * weight
            self.set_pseudo_labels(probabilities, weights)
        return scores[best]

    def set_pseudo_labels(self, probabilities: Tensor, weights: Tensor) -> None:
        if self.pseudo_labels is None:
            self.pseudo_labels = (
                probabilities.to(self.ramp, copy=True),
                weights.to(self.ramp, copy=True),
            )
            self.step = partial(self._loss, self.pseudo_labels)
        self._gathered = None
        self.pseudo_labels[0].copy_(probabilities)
        self.pseudo_labels[1].copy_(weights).index_fill_(0, self.partition.among(self.train)[1], 0)

    def gathered_pseudo_labels(self) -> list[Tensor]:
        """Of all the nodes, on the main rank's host. They are copied only after a change."""
        if self._gathered is None:
            copies = (each.to("cpu", copy=True) for each in self.pseudo_labels or ())
            self._gathered = list(map(self.partition.ranks.gather, copies))
        return self._gathered

    def embeddings(self, nodes: Tensor) -> Tensor:
        if self.chunked is None:
            return self._final_states()[nodes]
        (places, rows), ranks = self.partition.ascending(nodes), self.partition.ranks
        parts = [
            h[rows[within(rows, span)] - span.start]
            for span, h in zip(self.chunked.spans(), self.chunked.states(), strict=True)
        ]
        return ranks.all_gather(torch.cat(parts))[ranks.all_gather(places).argsort()]

    def outputs(self) -> Tensor:
        """For every node, on the main rank. No node's own label is among its inputs."""

        def final(outputs: Tensor) -> Tensor:
            return self._smoothed(outputs, (float(self.model.smoothing),))[0]

        if self.chunked is None:
            outputs = final(self.model.on_nodes(self._final_states(), self.operators.backend))
        else:
            outputs = final(self._outputs(self.operators))
        if self.settings.use_labels:
            fold = torch.arange(len(self.train), device=self.train.device) % self.folds
            for hidden in range(self.folds):
                rows = self.partition.among(self.train[fold == hidden])[1]
                outputs[rows] = final(self._outputs(self._showing(fold != hidden)))[rows]
        return self.partition.ranks.gather(outputs.cpu())

    def _smoothed(
        self, outputs: Tensor, strengths: tuple[float, ...], pick: Pick = lambda m: m
    ) -> list[Tensor]:
        found = smoothed(outputs, strengths, adjacent_in(self.operators), pick)
        return found if self.trend is None else [each + pick(self.trend) for each in found]

    def _final_states(self) -> Tensor:
        """Once training is over, the predictions and the embeddings share one pass."""
        if self._states is None:
            self._states = self.model.encoder(self.operators.x, self.operators)
        return self._states

    def _outputs(self, operators: Operators) -> Tensor:
        if (chunked := self._chunked(operators)) is None:
            return self.model(operators)
        states, outputs = chunked.states(), chunked.empty(self.task.width)
        for span, h in zip(chunked.spans(), states, strict=True):
            outputs[span] = self.model.on_nodes(h, chunked.backend)
        return outputs

    def _chunked(self, operators: Operators) -> ChunkedStack | None:
        if self.chunked is None or operators is self.operators:
            return self.chunked
        return ChunkedStack(self.model.encoder, operators)

    def _showing(self, is_shown: Tensor) -> Operators:
        """The operators for which only these training labels are features."""
        labels = self._labels(is_shown)
        if isinstance(self.operators, LastHopOperators):
            return self.operators.with_labels(labels)
        return self.operators.with_features(self._beside(labels))

    def _labels(self, is_shown: Tensor) -> Tensor:
        x, (places, rows) = self.x, self.own_train
        labels = torch.zeros(len(x), self.task.width, device=x.device)
        labels.index_copy_(0, rows, self.task.as_features(self.y[places]) * is_shown[places, None])
        adjacent = partial(self.graph.adjacency().times, backend=self._backend())
        return label_hops(labels, adjacent, self._backend(), bool(self.task.classes))

    def _beside(self, labels: Tensor) -> Tensor:
        """The paper's model takes the later hops as more features, which its covariances see."""
        x, hops = self.x, labels[:, self.task.width :]
        return (
            torch.cat([x, hops.to_sparse()], 1) if x.is_sparse else join([x, hops], self._backend())
        )

    def _backend(self) -> str:
        return choose(self.preparer.backend, self.x.device, torch.float32)[0]
