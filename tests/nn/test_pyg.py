"""The layer among the rest of PyTorch and PyG."""

import copy
import gc
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import needs_gpu, slow
from helpers import (
    assert_close,
    assert_same_gradients,
    awkward_graph,
    batch_of,
    on,
    ring,
)
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GPSConv, to_hetero
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.utils import get_num_hops

from allin_fast import AllIn, FusedCovarianceConv, Graph, Operators


class CovarianceGNN(BasicGNN):
    supports_edge_weight, supports_edge_attr = True, False

    def init_conv(self, in_channels, out_channels, **settings):
        return FusedCovarianceConv(in_channels, out_channels, **settings)


class TwoLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = FusedCovarianceConv(-1, 8), FusedCovarianceConv(8, 3)

    def forward(self, x, edge_index):
        return self.second(self.first(x, edge_index).relu(), edge_index)


@pytest.mark.parametrize("container", ["BasicGNN", "JumpingKnowledge", "GPSConv"])
def test_containers_that_drop_the_batch_need_no_change(container):
    jumping = "cat" if container == "JumpingKnowledge" else None
    model = CovarianceGNN(8, 8, 2, jk=jumping).eval()
    if container == "GPSConv":
        model = GPSConv(8, FusedCovarianceConv(8, 8)).eval()
    (edge_index, batch, _), x = batch_of([7, 9]), torch.randn(16, 8)
    assert_close(model(x, edge_index, batch=batch)[:7], model(x[:7], edge_index[:, :21]))
    alone = model(x[:7], Graph(edge_index[:, :21], 7))
    assert_close(model(x, Graph(edge_index, 16, batch=batch), batch=batch)[:7], alone)


def test_to_hetero():
    edge_types = [("paper", "cites", "paper"), ("paper", "resembles", "paper")]
    model = to_hetero(TwoLayers(), (["paper"], edge_types))
    x, edges = (
        torch.randn(67, 5),
        dict(zip(edge_types, [awkward_graph()[0], ring(67)], strict=True)),
    )
    out = model({"paper": x}, edges)["paper"]

    def layer(convs, h):
        return sum(convs["__".join(kind)](h, edges[kind]) for kind in edge_types)

    assert_close(out, layer(model.second, layer(model.first, x).relu()))


def test_gnnexplainer_masks_reach_the_edges():
    model, x, edge_index = TwoLayers(), torch.randn(12, 4), ring(12)
    before = model(x, edge_index)
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=3), "model", config, "attributes", "object")
    mask = explainer(x, edge_index, index=0).edge_mask
    assert mask.shape == (24,) and mask.count_nonzero() > 4 and get_num_hops(model) == 2
    assert_close(explainer.get_masked_prediction(x, edge_index, None, torch.ones(24)), before)
    assert not torch.allclose(explainer.get_masked_prediction(x, edge_index, None, mask), before)
    assert torch.equal(model(x, edge_index), before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_lazy_layers_copy_with_the_same_projection(duplicate):
    conv, x = FusedCovarianceConv(-1, 4, edge_dim=2), torch.randn(9, 6)
    early, loaded_early, loaded_late = (
        duplicate(conv),
        *(FusedCovarianceConv(-1, 4, edge_dim=2) for _ in "ab"),
    )
    loaded_early.load_state_dict(conv.state_dict())
    expected = conv(x, ring(9))
    for other in early, loaded_early:
        other(x, ring(9))
        assert torch.equal(other.projection, conv.projection)
        assert torch.equal(other.edge_projection, conv.edge_projection)
    loaded_late.load_state_dict(conv.state_dict())
    assert torch.equal(loaded_late(x, ring(9)), expected)
    assert torch.equal(duplicate(conv)(x, ring(9)), expected)


def test_only_redraw_changes_the_projection():
    conv, x = FusedCovarianceConv(3, 4, seed=7), torch.randn(9, 3)
    drawn = conv.projection.clone()
    assert torch.equal(drawn, Operators(x, Graph(ring(9), 9), projection_dim=16, seed=7).projection)
    conv.reset_parameters()
    conv.eval().train()(x, ring(9))
    assert torch.equal(conv.state_dict()["projection"], drawn)
    conv.redraw(8)
    assert torch.equal(conv.projection, FusedCovarianceConv(3, 4, seed=8).projection)


def test_cached_is_never_stale():
    conv, x, edge_index = FusedCovarianceConv(3, 4, cached=True), torch.randn(9, 3), ring(9)
    with torch.inference_mode():
        first = conv(x, edge_index)
    edge_index[1] = 0
    second = conv(x, edge_index)
    second.sum().backward()
    assert torch.equal(second, conv(x, edge_index.clone())) and not torch.equal(first, second)


def test_sparse_and_stacked_inputs():
    conv, x = FusedCovarianceConv(3, 4), torch.randn(2, 9, 3).relu()
    assert_close(conv(x, ring(9))[1], conv(x[1], ring(9)))
    assert_close(conv(x[0].to_sparse_csr(), ring(9)), conv(x[0], ring(9)))


def test_half_precision_modules():
    conv, x = FusedCovarianceConv(3, 4), torch.randn(9, 3)
    expected = conv(x, ring(9))
    out = conv.bfloat16()(x.bfloat16(), ring(9))
    assert out.dtype == torch.bfloat16
    assert_close(out, expected, 4 * torch.finfo(torch.bfloat16).eps)


def train_replica(rank, store):
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    torch.manual_seed(rank)
    for module in (
        FusedCovarianceConv(3, 8, edge_dim=2),
        FusedCovarianceConv(3, 8, edge_dim=2, track_running_stats=True),
        AllIn(hidden_channels=16, edge_operators=True),
    ):
        model = torch.nn.parallel.DistributedDataParallel(module)
        for step in range(3):  # the ranks take different branches
            edge_attr = torch.randn(18, 2) if (step + rank) % 2 else None
            model(torch.randn(9, 3), ring(9), edge_attr=edge_attr).square().sum().backward()
        seed = module.seed if isinstance(module, AllIn) else module.projection.sum()
        ours = torch.cat([torch.tensor([seed]), *(p.grad.flatten() for p in module.parameters())])
        first = ours.clone()
        torch.distributed.broadcast(first, 0)
        assert torch.equal(ours, first)
    # If DDP outlived the group, its destructor would join gloo's threads while it holds the GIL.
    del model
    gc.collect()
    torch.distributed.destroy_process_group()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.slow
def test_ddp(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    assert torch.multiprocessing.spawn(train_replica, [(tmp_path / "store").as_uri()], 2) is None


@pytest.mark.parametrize("prepared", ["Graph", slow("Operators"), slow("model"), slow("sum")])
@pytest.mark.parametrize("is_batch", [False, slow(True)])
def test_compile_does_not_recompile_as_sizes_change(target, prepared, is_batch):
    if target == ("triton", "cpu"):
        pytest.skip("the ops are opaque to the compiler, and the interpreter is slow")
    module = FusedCovarianceConv(6, 10, projection_dim=4, backend=target.backend).to(target.device)
    if prepared == "sum":
        settings = {"combine": "sum", "projection_dim": 4, "backend": target.backend}
        module, prepared = FusedCovarianceConv(6, 10, **settings).to(target.device), "Graph"
    if prepared == "model":
        module = AllIn(hidden_channels=10, backend=target.backend).to(target.device).eval()
    torch.compiler.reset()
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=True)
    for step, sizes in enumerate([[20, 31, 9], [200, 7], [14, 150, 300, 5]]):
        edge_index, batch, _ = on(target.device, *batch_of(sizes if is_batch else [sum(sizes)]))
        x = torch.randn(len(batch), 6, device=target.device, requires_grad=prepared == "Graph")
        edges = Graph(edge_index, len(x), batch=batch)
        if prepared == "Operators":
            edges = Operators(x, edges, projection_dim=4, backend=target.backend)
        elif prepared == "model":
            edges = module.prepare(x, edges)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            out = compiled(x, edges)
        inputs = [*module.parameters(), *[x] * x.requires_grad]
        expected = module(x, edges)
        assert_close(out, expected)
        gradients = (torch.autograd.grad(each.square().sum(), inputs) for each in (out, expected))
        for ours, theirs in zip(*gradients, strict=True):
            assert_close(ours, theirs)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", id="gpu", marks=needs_gpu)])
def test_inductor_agrees_with_eager(device):
    if device == "cpu" and not shutil.which("g++"):
        pytest.skip("Inductor needs a C++ compiler")
    conv, x = FusedCovarianceConv(6, 10).to(device), torch.randn(67, 6, device=device)
    graph, inputs = (
        Graph(awkward_graph()[0].to(device), 67),
        [x.requires_grad_(), conv.mixer.weight],
    )
    torch.compiler.reset()
    assert_same_gradients(torch.compile(conv, fullgraph=True)(x, graph), conv(x, graph), inputs)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": (torch.ones(5, 3), torch.ones(4, 3))}, "the target 4"),
        ({"x": torch.ones(5, 3).long()}, "floating point"),
        ({"x": torch.ones(5, 2)}, "in_channels=3"),
        ({"x": torch.ones(5, 3) / 0}, "NaN or infinite"),
        ({"edge_weight": torch.zeros(5).long()}, "batch="),
        ({"edge_attr": torch.ones(10, 2)}, "edge_dim"),
        ({"edge_index": Graph(ring(5), 5), "batch": torch.zeros(5).long()}, "batch conflicts"),
        ({"edge_index": Graph(ring(5), 5, normalize=False)}, "normalize=True conflicts"),
        ({"edge_index": Graph(ring(4), 4)}, r"shape \[4, columns\]"),
        ({"edge_index": Operators(torch.ones(5, 1), Graph(ring(5), 5), hops=5)}, "hops="),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        FusedCovarianceConv(3, 4)(**{"x": torch.ones(5, 3), "edge_index": ring(5), **arguments})


@pytest.mark.parametrize(
    "script", ["node_classification", "graph_classification", "sampled_batches", "heterogeneous"]
)
@pytest.mark.slow
def test_examples_learn(script):
    path = Path(__file__).parents[2] / "examples" / f"{script}.py"
    result = subprocess.run([sys.executable, path], capture_output=True, text=True, check=True)
    assert float(result.stdout.split()[-1]) > 0.8
