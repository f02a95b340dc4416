"""Full-graph steps and predictions for labels on nodes."""

from functools import partial

import torch
from torch import Tensor, nn

from ..backends import choose
from ..data.dataset import Dataset, Split
from ..graph import Graph
from ..operators import Operators
from .capture import Step
from .metrics import merit, score
from .predictor import Predictor
from .settings import Settings
from .targets import Targets

LABEL_FOLDS = 6  # one in so many training labels is hidden at each step, and is the target
LABEL_HOPS = 4
SMOOTHING_STRENGTHS, SMOOTHING_STEPS = (0.0, 0.5, 0.8, 0.9), 10
CONFIDENT, SELF_TRAINING_RAMP = 0.8, 50  # a probability; epochs


class NodeProblem:
    def __init__(
        self,
        model: Predictor,
        dataset: Dataset,
        split: Split,
        targets: Targets,
        settings: Settings,
    ) -> None:
        assert dataset.x is not None
        self.model, self.dataset, self.split = model, dataset, split
        self.targets, self.settings = targets, settings
        device, weight, features = model.smoothing.device, dataset.edge_weight, dataset.edge_attr
        weight = None if weight is None else weight.to(device)
        self.graph = Graph(dataset.edge_index.to(device), dataset.num_nodes, edge_weight=weight)
        self.x = dataset.x.to(device)
        self.edge_attr = (
            features.to(device) if features is not None and settings.edge_operators else None
        )
        self.train, self.y = (
            split.train.to(device),
            targets.encode(dataset.y[split.train]).to(device),
        )
        self.operators = self._prepare(torch.ones_like(self.train, dtype=torch.bool))
        self.guesses: tuple[Tensor, Tensor] | None = None  # probabilities, and a weight for each
        # A captured step sees only changes in place, so these tensors are never replaced.
        self.ramp, self.step = torch.zeros((), device=device), partial(self._loss, None)

    def steps(self, epoch: int) -> list[Step]:
        self.ramp.fill_(min(1, epoch / SELF_TRAINING_RAMP))
        return [self.step]

    def _loss(self, guesses: tuple[Tensor, Tensor] | None) -> Tensor:
        operators, rows, y = self.operators, self.train, self.y
        if self.settings.use_labels:
            is_hidden = torch.randperm(len(rows), device=rows.device) % LABEL_FOLDS == 0
            operators, rows, y = self._prepare(~is_hidden), rows[is_hidden], y[is_hidden]
        outputs = self.model(operators)
        loss = self.targets.loss(outputs[rows], y)
        if guesses is not None:
            probabilities, weights = guesses
            misfit = nn.functional.cross_entropy(outputs, probabilities, reduction="none")
            loss = loss + self.ramp * (misfit * weights).mean()
        return loss

    def validate(self) -> float | None:
        """Also chooses the smoothing, and renews the guesses for self-training."""
        rows = self.split.valid
        strengths = SMOOTHING_STRENGTHS if self.settings.smoothing else (0.0,)
        candidates = self._smoothed(self.model(self.operators), strengths)
        scores = [score(self.dataset, rows, self.targets.decode(c[rows])) for c in candidates]
        if scores[0] is None:
            return None
        best = max(range(len(scores)), key=lambda i: merit(self.dataset.metric, scores[i] or 0))
        self.model.smoothing.fill_(strengths[best])
        if self.settings.self_training and self.targets.task == "classes":
            # The less accurate the model, the less its guesses count.
            probabilities = candidates[best].softmax(1)
            weight = self.settings.self_training * (scores[best] or 0) ** 2
            weights = (probabilities.amax(1) > CONFIDENT) * weight
            self.guess(probabilities, weights)
        return scores[best]

    def guess(self, probabilities: Tensor, weights: Tensor) -> None:
        if self.guesses is None:
            self.guesses = probabilities.to(self.ramp, copy=True), weights.to(self.ramp, copy=True)
            self.step = partial(self._loss, self.guesses)
        self.guesses[0].copy_(probabilities)
        self.guesses[1].copy_(weights).index_fill_(0, self.train, 0)

    def embeddings(self, rows: Tensor) -> Tensor:
        return self.model.encoder(self.operators.x, self.operators)[rows]

    def outputs(self) -> Tensor:
        """For every node. No node's own label is among its inputs."""
        strength = (float(self.model.smoothing),)
        (outputs,) = self._smoothed(self.model(self.operators), strength)
        if self.settings.use_labels:
            fold = torch.arange(len(self.train), device=self.train.device) % LABEL_FOLDS
            for hidden in range(LABEL_FOLDS):
                rows, operators = self.train[fold == hidden], self._prepare(fold != hidden)
                outputs[rows] = self._smoothed(self.model(operators), strength)[0][rows]
        return outputs

    def _prepare(self, is_shown: Tensor) -> Operators:
        x = self.x
        if self.settings.use_labels:
            labels = torch.zeros(len(x), self.targets.width, device=x.device)
            labels[self.train[is_shown]] = self.targets.as_features(self.y[is_shown])
            views = []
            for _ in range(LABEL_HOPS):
                labels = self._propagate(labels)
                views.append(nn.functional.normalize(labels) if self.targets.classes else labels)
            x = torch.cat([x, *(view.to_sparse() if x.is_sparse else view for view in views)], 1)
        return self.model.encoder.prepare(x, self.graph, edge_attr=self.edge_attr)

    def _propagate(self, h: Tensor) -> Tensor:
        backend = choose(self.model.encoder.backend, h.device, h.dtype)[0]
        return self.graph._adjacency.times(h, backend)

    def _smoothed(self, outputs: Tensor, strengths: tuple[float, ...]) -> list[Tensor]:
        """Personalised PageRank for each strength s: z ← s A z + (1 − s) outputs."""
        results = []
        for strength in strengths:
            z = outputs
            for _ in range(SMOOTHING_STEPS if strength else 0):
                z = self._propagate(z).lerp_(outputs, 1 - strength)
            results.append(z)
        return results
