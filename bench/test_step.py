"""Three layers of width 320 on 128 features: a training step, inference, and growth with n."""

import pytest
import torch
from machine import DEVICE
from torch_geometric.nn import GCNConv
from workloads import Workload, random, with_gradients

from allin_fast import AllIn
from allin_fast.data.synthetic import planted_graph
from allin_fast.training.cuda_graph import CapturedSteps, backpropagate


class Contest:
    """One set of weights, and each contender's way to apply them. `pytorch` has every trick that
    needs no kernel: factors of rank d, weights first, and the fastest sparse product."""

    def __init__(self, workload):
        self.workload, self.x = workload, random(workload.nodes, 128)
        self.y = torch.randint(40, [workload.nodes], device=DEVICE)
        self.model, self.head = AllIn(walk_length=0, seed=0), torch.nn.Linear(320, 40)
        self.modules = torch.nn.ModuleList([self.model, self.head]).to(DEVICE)
        self.projection = self.model.prepare(self.x, workload.graph).projection

    def forward(self, who):
        if who.startswith("allin_fast"):
            operators = self.model.prepare(self.x, self.workload.graph)
            return lambda: self.model(self.x, operators)
        factors = self.workload.factors(self.x, self.projection)
        dense = [f @ f.T for f in factors] if who == "dense" else None

        def layer(i, h):
            weight = self.model.mixers[i].weight
            z = h @ (weight if i else self.projection @ weight)
            own, local, *rest = z.tensor_split(5, 1)
            if dense:
                rest = [k @ part for k, part in zip(dense, rest, strict=True)]
            else:
                rest = [f @ (f.T @ part) for f, part in zip(factors, rest, strict=True)]
            return torch.cat([own, self.workload.propagate(local), *rest], 1)

        return torch.compile(self.stacked(layer)) if "compiled" in who else self.stacked(layer)

    def stacked(self, layer):
        def forward():
            h, model = self.x, self.model
            for i, (bias, scale, shift) in enumerate(model.affine):
                out = torch.layer_norm(layer(i, h) + bias, [320], scale, shift).relu()
                out = torch.dropout(out, model.dropout, model.training)
                h = h + out if i else out
            return h

        return forward

    def step(self, forward, parameters, differentiate=backpropagate):
        optimiser = torch.optim.Adam(parameters, fused=True)

        def loss():
            return torch.nn.functional.cross_entropy(self.head(forward()), self.y)

        return lambda: (differentiate(loss, parameters), optimiser.step())

    def without_dropout(self, forward, parameters):
        """Masks differ between contenders, so this is what is compared."""
        self.model.dropout = 0.0
        with torch.set_grad_enabled(bool(parameters)):
            out = forward()
        self.model.dropout = 0.5
        return with_gradients(out, out.detach(), *parameters) if parameters else out


def time_step(checked, contest, who, checks_gradients=True):
    parameters, forward = list(contest.modules.parameters()), contest.forward(who)
    other = "pytorch" if who.startswith("allin_fast") else "allin_fast"
    compared = list(contest.model.parameters()) * checks_gradients
    differentiate = CapturedSteps(contest.x.device) if "captured" in who else backpropagate
    checked(
        contest.step(forward, parameters, differentiate),
        lambda: contest.without_dropout(contest.forward(other), compared),
        actual=lambda: contest.without_dropout(forward, compared),
        footprint=lambda: contest.step(contest.forward(who.split("_c")[0]), parameters)(),
    )


needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA GPU")
captured = pytest.param("allin_fast_captured", marks=needs_gpu)
compiled = pytest.param("pytorch_compiled", marks=pytest.mark.full)


@pytest.mark.parametrize("who", ["allin_fast", captured, "pytorch", compiled, "GCN"])
def test_training_step(checked, workload, who):
    contest = Contest(workload)
    if who != "GCN":
        return time_step(checked, contest, who)
    convs = [GCNConv(width, 320, normalize=False, bias=False) for width in (128, 320, 320)]
    parameters = [conv.to(DEVICE).lin.weight for conv in convs] + [contest.model.affine]
    forward = contest.stacked(lambda i, h: convs[i](h, workload.csr))
    plain = contest.stacked(lambda i, h: workload.propagate(convs[i].lin(h)))
    checked(
        contest.step(forward, [*parameters, *contest.head.parameters()]),
        lambda: contest.without_dropout(plain, parameters),
        actual=lambda: contest.without_dropout(forward, parameters),
    )


@pytest.mark.parametrize("who", ["allin_fast", "pytorch"])
def test_inference(checked, workload, who):
    contest = Contest(workload)
    contest.model.eval()
    other = "pytorch" if who == "allin_fast" else "allin_fast"
    checked(*(torch.no_grad()(contest.forward(each)) for each in (who, other)))


@pytest.mark.full
@pytest.mark.parametrize("who", ["allin_fast", captured, "pytorch", "dense"])
@pytest.mark.parametrize("nodes", [10**3, 10**4, 10**5, 10**6])
def test_scaling(checked, nodes, who):
    """Seven edges for each node. At a million, only the forward pass is checked, to save memory."""
    if nodes > {"dense": 10**4, "pytorch": 10**5 if DEVICE == "cpu" else nodes}.get(who, nodes):
        pytest.skip("too large for this contender")
    workload = Workload((planted_graph(nodes, 7 * nodes, 1).edge_index, nodes))
    time_step(checked, Contest(workload), who, checks_gradients=nodes < 10**6)
