"""What the paper claims of the method, and what we claim of its memory."""

import pytest
import torch
from helpers import assert_close, awkward_graph, batch_of, error, ring
from scipy.stats import ks_2samp
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from allin_fast import AllIn, FusedCovarianceConv, Graph, Operators


def dense(x, graph, **settings):
    return Operators(x, graph, **settings).covariance(torch.eye(len(x)))


@pytest.fixture
def x():
    return torch.randn(12, 6) * torch.arange(1, 7)


@pytest.fixture
def graph():
    return Graph(awkward_graph(12, 30)[0], 12)


def test_permuting_features_leaves_the_distribution_unchanged(x, graph):
    model = AllIn(hidden_channels=10, projection_dim=4, walk_length=0).eval()

    def samples(features, seeds):
        values = []
        for seed in seeds:
            model.redraw(seed)
            operators = model.prepare(features, graph)
            entry = operators.covariance(torch.eye(12))[0, 1]
            values.append([entry, model(features, operators)[0, 0].detach()])
        return torch.tensor(values).T

    original, permuted = samples(x, range(300)), samples(x.flip(1), range(300, 600))
    assert all(ks_2samp(a, b).pvalue > 0.01 for a, b in zip(original, permuted, strict=True))
    other = samples(torch.randn(12, 6), range(300, 600))  # the test can tell a difference
    assert ks_2samp(original[0], other[0]).pvalue < 0.001


def test_permuting_features_and_projection_together_changes_nothing(x, graph):
    model, c, order = AllIn().eval(), torch.randn(6, 512), torch.randperm(6)
    outputs = [
        model(features, model.prepare(features, graph, projection=projection))
        for features, projection in [(x, c), (x[:, order], c[order])]
    ]
    assert_close(*outputs)


def test_the_mean_covariance_is_the_expected_operator(x, graph):
    expected = dense(x, graph, projection_dim=None, scale="none")
    draws = [dense(x, graph, projection_dim=16, scale="none", seed=seed) for seed in range(400)]
    assert error(draws[0], expected) > 0.1
    assert error(sum(draws) / 400, expected) < 0.04


def test_the_expected_operator_ignores_rotations(x, graph):
    rotation = torch.linalg.qr(torch.randn(6, 6)).Q
    assert_close(*(dense(f, graph, projection_dim=None, scale="none") for f in (x, x @ rotation)))


def test_the_covariance_concentrates_as_the_inverse_root_of_the_width(x, graph):
    expected = dense(x, graph, projection_dim=None, scale="none")
    errors = [
        sum(
            (dense(x, graph, projection_dim=width, scale="none", seed=seed) - expected).norm()
            for seed in range(30)
        )
        for width in (4, 64, 1024)
    ]
    assert 3 < errors[0] / errors[1] < 5.5 and 3 < errors[1] / errors[2] < 5.5


def test_the_projection_tells_opposite_nodes_apart():
    x, model = torch.tensor([[1.0, 2.0], [-1.0, -2.0]]), AllIn().eval()
    operators = model.prepare(x, ring(2))
    covariance = operators.covariance(torch.eye(2), hop=0)
    assert_close(covariance, covariance.flip(0, 1))  # the operators cannot
    out = model(x, operators)
    assert (out[0] - out[1]).norm() > 0.5 * out[0].norm()


class PeakMemory(TorchDispatchMode):
    """The most bytes that the results of ops hold at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = {}, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        self.live = {storage: size for storage, size in self.live.items() if not storage.expired()}
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                storage = tensor.untyped_storage()
                self.live[StorageWeakRef(storage)] = storage.nbytes()
        self.peak = max(self.peak, sum(self.live.values()))
        return result


@pytest.mark.parametrize("backend", ["cpu", "torch"])
@pytest.mark.parametrize("small_graphs", [0, 5])
@pytest.mark.slow
def test_peak_memory_is_linear_in_the_nodes(backend, small_graphs):
    """Ops hide their insides from this count, but 200,000² floats would not fit in them either."""
    model = AllIn(hidden_channels=10, projection_dim=8, walk_length=2, backend=backend)
    conv = FusedCovarianceConv(10, 4, projection_dim=8, backend=backend)
    peaks = []
    for nodes in 20_000, 200_000:
        edge_index, batch, _ = batch_of([nodes] + [3] * small_graphs)
        x = torch.randn(len(batch), 5, requires_grad=True)
        with PeakMemory() as memory:
            conv(model(x, edge_index, batch=batch), edge_index, batch=batch).sum().backward()
        peaks.append(memory.peak)
    assert 8 < peaks[1] / peaks[0] < 11
    assert peaks[1] < 200_000 * 4000
