"""Three layers of width 320 on 128 features: a training step, inference, and growth with n."""

import pytest
import torch
from machine import DEVICE, allow_tf32, step_floor
from torch_geometric.nn import GCNConv
from workloads import Workload, made_up_graph, random, with_gradients

from allin_fast import AllIn
from allin_fast.training.cuda_graph import CapturedSteps, backpropagate


class Contest:
    """One set of weights, and each contender's way to apply them. `pytorch` has every trick that
    needs no kernel: factors of rank d, weights first, and the fastest sparse product.
    `pytorch_eager` is only factored and cached, at the projection's full width."""

    def __init__(self, workload, bf16=False):
        self.bf16 = bf16
        self.workload, self.x = workload, random(workload.nodes, 128)
        self.y = torch.randint(40, [workload.nodes], device=DEVICE)
        self.model, self.head = AllIn(walk_length=0, seed=0), torch.nn.Linear(320, 40)
        self.modules = torch.nn.ModuleList([self.model, self.head]).to(DEVICE)
        self.projection = self.model.prepare(self.x, workload.graph).projection

    def forward(self, who, bf16=False):
        if who.startswith("allin_fast"):
            operators = self.model.prepare(self.x, self.workload.graph)
            return lambda: self.model(self.x, operators)
        is_eager, dtype = who == "pytorch_eager", torch.bfloat16 if bf16 else torch.float32
        factors = [f.to(dtype) for f in self.workload.factors(self.x, self.projection, is_eager)]
        start = (self.x @ self.projection if is_eager else self.x).to(dtype)
        dense = [f @ f.T for f in factors] if who == "dense" else None

        def layer(i, h):
            weight = self.model.mixers[i].weight
            z = (h if i else start) @ (weight if i or is_eager else self.projection @ weight)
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

        @self.autocast(self.bf16)
        def loss():
            return torch.nn.functional.cross_entropy(self.head(forward()), self.y)

        return lambda: (differentiate(loss, parameters), optimiser.step())

    def autocast(self, is_enabled):
        return torch.autocast(DEVICE, torch.bfloat16, is_enabled, cache_enabled=False)

    def without_dropout(self, forward, parameters, bf16=False):
        """Masks differ between contenders, so this is what is compared."""
        self.model.dropout = 0.0
        with torch.set_grad_enabled(bool(parameters)), self.autocast(bf16):
            out = forward().float()
        self.model.dropout = 0.5
        return with_gradients(out, out.detach(), *parameters) if parameters else out


def _gcn(conv, h, csr):
    """PyTorch's sparse product has no autocast, so under that it stays in float32."""
    z = conv.lin(h).float()
    with torch.autocast(DEVICE, enabled=False):
        return conv.propagate(csr, x=z, edge_weight=None)


def time_step(checked, contest, who, checks_gradients=True):
    parameters, forward = list(contest.modules.parameters()), contest.forward(who, contest.bf16)
    other = "pytorch" if who.startswith("allin_fast") else "allin_fast"
    compared = list(contest.model.parameters()) * checks_gradients
    differentiate = CapturedSteps(contest.x.device) if "captured" in who else backpropagate
    checked(
        contest.step(forward, parameters, differentiate),
        lambda: contest.without_dropout(contest.forward(other), compared),
        actual=lambda: contest.without_dropout(forward, compared, contest.bf16),
        footprint=lambda: contest.step(
            contest.forward(who.split("_c")[0], contest.bf16), parameters
        )(),
    )


needs_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a CUDA GPU")
captured = pytest.param("allin_fast_captured", marks=needs_gpu)
unhalved = pytest.param("allin_fast_unhalved", marks=needs_gpu)
eager = pytest.param("pytorch_eager", marks=pytest.mark.full)
compiled = pytest.param("pytorch_compiled", marks=pytest.mark.full)


@pytest.mark.parametrize(
    "who", ["allin_fast", captured, unhalved, eager, "pytorch", compiled, "GCN"]
)
def test_training_step(checked, workload, who, benchmark, request, monkeypatch):
    contest = Contest(workload, request.config.getoption("--bf16"))
    if who == "allin_fast_unhalved":  # whether float16 storage earns its place
        if contest.bf16 or not request.config.getoption("--tf32"):
            pytest.skip("only TF32 stores halves")
        monkeypatch.setattr("allin_fast.nn.plan._stores_halves", lambda *_: False)
    if who == "allin_fast" and not contest.bf16:
        allow_tf32(request.config.getoption("--tf32"))
        benchmark.extra_info["floor"] = step_floor(workload.nodes)
    if who != "GCN":
        return time_step(checked, contest, who)
    convs = [GCNConv(width, 320, normalize=False, bias=False) for width in (128, 320, 320)]
    parameters = [conv.to(DEVICE).lin.weight for conv in convs] + [contest.model.affine]
    forward = contest.stacked(lambda i, h: _gcn(convs[i], h, workload.csr))
    plain = contest.stacked(lambda i, h: workload.propagate(convs[i].lin(h)))
    checked(
        contest.step(forward, [*parameters, *contest.head.parameters()]),
        lambda: contest.without_dropout(plain, parameters),
        actual=lambda: contest.without_dropout(forward, parameters, contest.bf16),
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
    workload = Workload(made_up_graph(nodes, 7 * nodes))
    time_step(checked, Contest(workload), who, checks_gradients=nodes < 10**6)
