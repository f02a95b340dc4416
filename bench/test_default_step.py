"""A step of the network that `train` runs by default on ogbn-arxiv, with its head and optimiser."""

import pytest
import torch
from machine import DEVICE
from torch_geometric.nn import GCNConv
from workloads import random

from allin_fast.data.synthetic import planted_graph
from allin_fast.distributed.ranks import ALONE
from allin_fast.tasks.task import Task
from allin_fast.training import recipes
from allin_fast.training.cuda_graph import backpropagate
from allin_fast.training.optimiser import Optimiser
from allin_fast.training.predictor import Predictor

FEATURES, CLASSES, TRAINING_SHARE = 128, 40, 0.54


class Contest:
    """One set of weights. `pytorch` has every trick that needs no kernel: our factors, the input's
    scaling folded into its weights, the fastest sparse product, and a head on the training rows.
    `GCN` has `GCNConv` in place of each residual layer's operators."""

    def __init__(self, workload):
        large = planted_graph(169_343, 400, FEATURES, CLASSES)
        settings, nodes = recipes.default(large, 90_941, CLASSES)[0].full, workload.nodes
        self.workload, self.x, self.task = (
            workload,
            random(nodes, FEATURES),
            Task.fit(large, torch.arange(400)),
        )
        self.model = Predictor(settings, CLASSES, False, 0).to(DEVICE)
        self.operators = self.model.encoder.prepare(self.x, workload.graph)
        self.model.calibrate(self.operators, ALONE)
        self.optimiser = Optimiser(self.model, settings)
        self.rows = (torch.rand(nodes, device=DEVICE) < TRAINING_SHARE).nonzero()[:, 0]
        self.y = torch.randint(CLASSES, self.rows.shape, device=DEVICE)
        self.targets = self.y.new_full([nodes], -100).index_copy(0, self.rows, self.y)
        self.inputs = torch.cat([self.x, *self.model.encoder.context(self.operators)], 1)
        self.convs = {}
        for form in self.model.encoder.mixers[1:]:
            self.convs[form] = GCNConv(*form.weight.shape, normalize=False, bias=False)

    def ours(self):
        h, backend = self.model.encoder(self.x, self.operators), self.operators.backend
        return self.model.loss(h, self.targets, self.task, backend, len(self.y))

    def stacked(self, layer):
        encoder = self.model.encoder

        def finish(y, affine):
            y = torch.layer_norm(y, y.shape[1:], *affine[1:]).relu_()
            return torch.dropout(y, encoder.dropout, True)

        def loss():
            weight, affine = encoder.first_weights(self.operators, encoder.affine[0])
            h = finish(torch.addmm(affine[0], self.inputs, weight), affine)
            for form, affine in zip(encoder.mixers[1:], encoder.affine[1:], strict=True):
                h = h + finish(layer(form, h) + affine[0], affine)
            return torch.nn.functional.cross_entropy(self.model.head(h[self.rows]), self.y)

        return loss

    def concatenated(self, form, h):
        (own, local, far), (f,) = (h @ form.weight).split(form.slices, 1), self.operators.factors
        return torch.cat([own, self.workload.propagate(local), f @ (f.T @ far)], 1)

    def gcn(self, form, h):
        given = {"lin.weight": form.weight.T}, (h, self.workload.csr)
        return torch.func.functional_call(self.convs[form], *given)

    def without_dropout(self, loss):
        """Masks differ between contenders, so this is what is compared."""
        encoder = self.model.encoder
        dropout, encoder.dropout = encoder.dropout, 0.0
        value, encoder.dropout = loss(), dropout
        return value.detach(), *torch.autograd.grad(value, list(self.model.parameters()))


compiled = pytest.param("pytorch_compiled", marks=pytest.mark.full)


@pytest.mark.parametrize("who", ["allin_fast", "pytorch", compiled, "GCN"])
def test_default_step(checked, workload, who):
    contest = Contest(workload)
    loss, expected = contest.stacked(contest.concatenated), contest.ours
    if who == "allin_fast":
        loss, expected = expected, loss
    elif who == "GCN":
        loss = contest.stacked(contest.gcn)
        expected = contest.stacked(lambda form, h: workload.propagate(h @ form.weight))
    loss = torch.compile(loss) if "compiled" in who else loss
    checked(
        lambda: (backpropagate(loss, contest.model.parameters()), contest.optimiser.step()),
        lambda: contest.without_dropout(expected),
        actual=lambda: contest.without_dropout(loss),
    )
