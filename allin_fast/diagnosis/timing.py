"""The default step beside its rivals, as a table in Markdown."""

import warnings
from collections.abc import Iterator
from statistics import median

import torch
from torch.utils.benchmark import Timer

from ..core.seeding import seeded
from ..data.synthetic import planted_graph
from ..errors import InputError
from .contest import ARXIV_EDGES, ARXIV_NODES, Contest
from .rival_graph import RivalGraph

_NAMES = {"allin_fast": "allin_fast", "pytorch": "the same in PyTorch", "GCN": "PyG's GCN"}
_ROUNDS, _TOLERANCE = 5, 3e-3  # a ReLU may flip
CPU_NODES = 50_000  # at ogbn-arxiv's size the rivals would take minutes


def table(device: torch.device) -> Iterator[str]:
    """Raises if our gradients are not PyTorch's."""
    nodes = ARXIV_NODES if device.type == "cuda" else CPU_NODES
    edges = ARXIV_EDGES * nodes // ARXIV_NODES
    with seeded(0, device), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse .* beta state")
        edge_index = planted_graph(nodes, edges, features=1).graph.edges.index
        contest = Contest(RivalGraph(edge_index, nodes, device))
        found, expected = map(contest.without_dropout, contest.losses("allin_fast"))
        for ours, theirs in zip(found, expected, strict=True):
            if not (ours - theirs).norm() <= _TOLERANCE * theirs.norm():
                raise InputError("the step's gradients differ from PyTorch's, so it is not timed")
        # The contenders take turns, so that a busy moment falls on all of them.
        rounds = [[_seconds(contest, who) for who in _NAMES] for _ in range(_ROUNDS)]
    seconds = [median(each) for each in zip(*rounds, strict=True)]
    yield (
        f"A training step of the default network in fp32, on a made-up graph of {nodes:,} nodes "
        f"and {edges:,} edges. Each time is the median of {_ROUNDS}."
    )
    yield from ("", "| | milliseconds | over ours |", "|---|---|---|")
    for name, each in zip(_NAMES.values(), seconds, strict=True):
        yield f"| {name} | {1000 * each:.1f} | {each / seconds[0]:.2f} |"


def _seconds(contest: Contest, who: str) -> float:
    loss, threads = contest.losses(who)[0], torch.get_num_threads()
    timer = Timer("step()", globals={"step": lambda: contest.step(loss)}, num_threads=threads)
    return timer.timeit(20 if contest.x.is_cuda else 1).median  # after two steps of warm-up
