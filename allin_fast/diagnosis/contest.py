"""A step of the network that `train` runs by default on ogbn-arxiv, and the same by its rivals."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import GCNConv

from ..data.synthetic import planted_graph
from ..distributed.ranks import ALONE
from ..tasks.task import Task
from ..training import recipes
from ..training.cuda_graph import Step, backpropagate
from ..training.optimiser import Optimiser
from ..training.predictor import Predictor
from .rival_graph import RivalGraph

ARXIV_NODES, ARXIV_EDGES, _ARXIV_TRAINING = 169_343, 1_166_243, 90_941
_FEATURES, _CLASSES = 128, 40


class Contest:
    """One set of weights. "pytorch" has every trick that needs no kernel: our factors, the input's
    scaling folded into its weights, the fastest sparse product, and a head on the training rows.
    "GCN" has `GCNConv` in place of each residual layer's operators."""

    def __init__(self, rival: RivalGraph) -> None:
        large = planted_graph(ARXIV_NODES, 400, _FEATURES, _CLASSES)
        settings = recipes.default(large, _ARXIV_TRAINING, _CLASSES)[0].full
        nodes, device = rival.nodes, rival.edge_index.device
        self.rival, self.task = rival, Task.fit(large, torch.arange(400))
        self.x = torch.randn(nodes, _FEATURES, device=device)
        self.model = Predictor(settings, _CLASSES, False, 0).to(device)
        self.encoder: Any = self.model.encoder
        self.operators = self.encoder.prepare(self.x, rival.graph)
        self.model.calibrate(self.operators, ALONE)
        self.optimiser = Optimiser(self.model, settings)
        is_training = torch.rand(nodes, device=device) < _ARXIV_TRAINING / ARXIV_NODES
        self.rows = is_training.nonzero()[:, 0]
        self.y = torch.randint(_CLASSES, self.rows.shape, device=device)
        self.targets = self.y.new_full([nodes], -100).index_copy(0, self.rows, self.y)
        self.inputs = torch.cat([self.x, *self.encoder.context(self.operators)], 1)
        self.convs = {
            form: GCNConv(*form.weight.shape, normalize=False, bias=False)
            for form in self.encoder.mixers[1:]
        }

    def losses(self, who: str) -> tuple[Step, Step]:
        """A contender's loss, and another that must agree with it."""
        if who == "GCN":
            plain = self._stacked(lambda form, h: self.rival.propagate(h @ form.weight))
            return self._stacked(self._gcn), plain
        theirs = self._stacked(self._concatenated)
        return (self._ours, theirs) if who == "allin_fast" else (theirs, self._ours)

    def step(self, loss: Step) -> None:
        backpropagate(loss, self.model.parameters())
        self.optimiser.step()

    def without_dropout(self, loss: Step) -> tuple[Tensor, ...]:
        """The loss and its gradients. Masks differ between contenders, so these are compared."""
        dropout, self.encoder.dropout = self.encoder.dropout, 0.0
        value, self.encoder.dropout = loss(), dropout
        return value.detach(), *torch.autograd.grad(value, list(self.model.parameters()))

    def _ours(self) -> Tensor:
        h, backend = self.encoder(self.x, self.operators), self.operators.backend
        return self.model.loss(h, self.targets, self.task, backend, len(self.y))

    def _stacked(self, layer: Callable[[Any, Tensor], Tensor]) -> Step:
        encoder = self.encoder

        def finish(y: Tensor, affine: Tensor) -> Tensor:
            y = torch.layer_norm(y, y.shape[1:], affine[1], affine[2]).relu_()
            return torch.dropout(y, encoder.dropout, True)

        def loss() -> Tensor:
            weight, affine = encoder.first_weights(self.operators, encoder.affine[0])
            h = finish(torch.addmm(affine[0], self.inputs, weight), affine)
            for form, affine in zip(encoder.mixers[1:], encoder.affine[1:], strict=True):
                h = h + finish(layer(form, h) + affine[0], affine)
            return torch.nn.functional.cross_entropy(self.model.head(h[self.rows]), self.y)

        return loss

    def _concatenated(self, form: Any, h: Tensor) -> Tensor:
        (own, local, far), (f,) = (h @ form.weight).split(form.slices, 1), self.operators.factors
        return torch.cat([own, self.rival.propagate(local), f @ (f.T @ far)], 1)

    def _gcn(self, form: Any, h: Tensor) -> Tensor:
        weights = {"lin.weight": form.weight.T}
        return torch.func.functional_call(self.convs[form], weights, (h, self.rival.csr))
