"""Full-graph steps and predictions for labels on nodes. Matrices have this rank's rows."""

from functools import partial

import torch
from torch import Tensor, nn

from allin_kernels.layout import ceil_div

from ..core.memmap import within
from ..data.dataset import Dataset, Split
from ..nn.chunked.all_in import ChunkedAllIn
from ..operators.operators import Operators
from ..ops.backends import choose
from ..ops.join import join
from ..pipeline.encoding import graph_of, on_host
from ..tasks.metrics import measure, signed_score
from ..tasks.task import Classes, Task
from .cuda_graph import Step
from .predictor import Predictor
from .settings import Settings
from .smoothing import propagated, smoothed

LABEL_FOLDS = 6  # one in so many training labels is hidden at each step, and is the target
LABEL_HOPS = 4
SMOOTHING_STRENGTHS = 0.0, 0.5, 0.8, 0.9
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
    ) -> None:
        """`stays_on_host` is for predicting in blocks, with a graph larger than the GPU."""
        assert dataset.x is not None
        self.model, self.dataset, self.split = model, dataset, split
        self.task, self.settings, self.partition = task, settings, dataset.partition
        self.preparer = on_host(model.encoder) if stays_on_host else model.encoder
        device, features = self.preparer.projection_seed.device, dataset.edge_attr
        self.graph, self.x = graph_of(dataset, device), dataset.x.to(device)
        self.edge_attr = (
            features.to(device) if features is not None and settings.edge_operators else None
        )
        self.train, self.y = (
            split.train.to(device),
            task.encode(dataset.y[split.train]).to(device),
        )
        self.own_train = self.partition.ascending(self.train)
        self.every_y: Tensor | None = None  # with gaps that a loss skips
        scores_most = not settings.use_labels and 2 * len(self.y) >= len(self.x)
        if self.y.is_cuda and not is_chunked and scores_most:
            gap = torch.nan if self.y.is_floating_point() else _IGNORED
            self.every_y = self.y.new_full((len(self.x), *self.y.shape[1:]), gap)
            self.every_y.index_copy_(0, self.train, self.y)
        x = self._features(torch.ones_like(self.train, dtype=torch.bool))
        self.operators = self.preparer.prepare(x, self.graph, edge_attr=self.edge_attr)
        self.chunked = ChunkedAllIn(model.encoder, self.operators) if is_chunked else None
        self.pseudo_labels: PseudoLabels | None = None
        self._states: Tensor | None = None  # the encoder's, behind `outputs`
        self._gathered: list[Tensor] | None = None
        # A captured step sees only changes in place, so these tensors are never replaced.
        self.ramp, self.step = torch.zeros((), device=device), partial(self._loss, None)

    def steps(self, epoch: int) -> list[Step]:
        self.ramp.fill_(min(1, epoch / SELF_TRAINING_RAMP))
        return [self.step]

    def _loss(self, pseudo_labels: PseudoLabels | None) -> Tensor:
        operators, rows, y = self.operators, self.train, self.y
        if self.settings.use_labels:
            is_hidden = torch.randperm(len(rows), device=rows.device) % LABEL_FOLDS == 0
            hidden = torch.nonzero_static(is_hidden, size=ceil_div(len(rows), LABEL_FOLDS))[:, 0]
            operators, rows, y = self._showing(~is_hidden), rows[hidden], y[hidden]
        if (chunked := self._chunked(operators)) is None:
            outputs = self.model(operators)
            if self.every_y is None:
                loss = self.task.loss(outputs.index_select(0, rows), y)
            else:  # picking most of the rows would cost three launches, and save no bytes
                loss = self.task.loss(outputs, self.every_y)
            return self._with_pseudo_labels(loss, outputs, pseudo_labels)
        count, are_few = self.task.count(y), len(rows) <= _FEW_SCORED * self.dataset.num_nodes
        places, rows = (
            self.partition.ascending(rows) if self.settings.use_labels else self.own_train
        )

        def share(h: Tensor, span: slice) -> Tensor:
            found = within(rows, span)
            own, labels = rows[found] - span.start, y[places[found]]
            if pseudo_labels is None:
                return self.task.loss(self.model.on_nodes(h[own], chunked.backend), labels, count)
            outputs = self.model.on_nodes(h, chunked.backend)
            loss = self.task.loss(outputs[own], labels, count)
            return self._with_pseudo_labels(
                loss, outputs, (pseudo_labels[0][span], pseudo_labels[1][span])
            )

        return chunked.backpropagate(share, rows if are_few and pseudo_labels is None else None)

    def _with_pseudo_labels(
        self, loss: Tensor, outputs: Tensor, pseudo_labels: PseudoLabels | None
    ) -> Tensor:
        if pseudo_labels is None:
            return loss
        misfit = nn.functional.cross_entropy(outputs, pseudo_labels[0], reduction="none")
        return loss + self.ramp * (misfit * pseudo_labels[1]).sum() / self.dataset.num_nodes

    def validate(self) -> float | None:
        """Also chooses the smoothing, and renews the pseudo-labels for self-training."""
        rows = self.split.valid
        strengths = SMOOTHING_STRENGTHS if self.settings.smoothing else (0.0,)
        candidates = smoothed(self._outputs(self.operators), strengths, self.operators)
        picked = [self.partition.picked(each, rows) for each in candidates]
        scores = [self.task.score(each, self.dataset, rows) for each in picked]
        if scores[0] is None:
            return None
        best = max(
            range(len(scores)), key=lambda i: signed_score(self.dataset.metric, scores[i] or 0)
        )
        self.model.smoothing.fill_(strengths[best])
        if self.settings.self_training and isinstance(self.task, Classes):
            # The less accurate the model, the less its pseudo-labels count.
            probabilities = candidates[best].softmax(1)
            accuracy = measure("acc", self.dataset.y[rows, None], self.task.decide(picked[best]))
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
            return smoothed(outputs, (float(self.model.smoothing),), self.operators)[0]

        if self.chunked is None:
            outputs = final(self.model.on_nodes(self._final_states(), self.operators.backend))
        else:
            outputs = final(self._outputs(self.operators))
        if self.settings.use_labels:
            fold = torch.arange(len(self.train), device=self.train.device) % LABEL_FOLDS
            for hidden in range(LABEL_FOLDS):
                rows = self.partition.among(self.train[fold == hidden])[1]
                outputs[rows] = final(self._outputs(self._showing(fold != hidden)))[rows]
        return self.partition.ranks.gather(outputs.cpu())

    def _final_states(self) -> Tensor:
        """Once training is over, the predictions and the embeddings share one pass."""
        if self._states is None:
            self._states = self.model.encoder(self.operators.x, self.operators)
        return self._states

    def _outputs(self, operators: Operators) -> Tensor:
        if (chunked := self._chunked(operators)) is None:
            return self.model(operators)
        parts = (self.model.on_nodes(h, chunked.backend) for h in chunked.states())
        return torch.cat([part.to(self.x.device) for part in parts])

    def _chunked(self, operators: Operators) -> ChunkedAllIn | None:
        if self.chunked is None or operators is self.operators:
            return self.chunked
        return ChunkedAllIn(self.model.encoder, operators)

    def _showing(self, is_shown: Tensor) -> Operators:
        """The operators for which only these training labels are features."""
        return self.operators.with_features(self._features(is_shown))

    def _features(self, is_shown: Tensor) -> Tensor:
        if not self.settings.use_labels:
            return self.x
        x, (places, rows) = self.x, self.own_train
        labels = torch.zeros(len(x), self.task.width, device=x.device)
        labels.index_copy_(0, rows, self.task.as_features(self.y[places]) * is_shown[places, None])
        hops, backend = [], choose(self.preparer.backend, x.device, labels.dtype)[0]
        for _ in range(LABEL_HOPS):
            hops.append(labels := propagated(labels, self.graph, backend))
        if self.task.classes:  # in place, so only once the later hops have been taken
            hops = [nn.functional.normalize(hop, out=hop) for hop in hops]
        if x.is_sparse:
            return torch.cat([x, *(hop.to_sparse() for hop in hops)], 1)
        return join([x, *hops], backend)
