"""Forward and backward passes replayed from CUDA graphs, which saves the time of their launches."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

Step = Callable[[], Tensor]  # computes a loss, which has no history if it is already backpropagated


def backpropagate(step: Step, parameters: Iterable[nn.Parameter]) -> Tensor:
    for parameter in parameters:
        parameter.grad = None
    loss = step()
    if loss.requires_grad:
        loss.backward()
    return loss.detach()


def rehearse(step: Step, parameters: list[nn.Parameter], device: torch.device) -> None:
    """Lets the step's kernels check and tune themselves. It uses up no random numbers."""
    with torch.random.fork_rng([device]):
        backpropagate(step, parameters)


class CapturedSteps:
    """`backpropagate`, captured at the first sight of each step object.

    A replay reads the tensors that the step read when it was captured. So values may change in
    place, but new tensors, such as those of a redrawn C, need a new step object. Dropout's seeds
    come from the CUDA generator, which replays advance.
    """

    def __init__(self, device: torch.device) -> None:
        self.graphs: dict[Step, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self.gradients: dict[nn.Parameter, Tensor] = {}
        self.stream = torch.cuda.Stream(device)
        self.pool = torch.cuda.graph_pool_handle()  # only the loss outlives a replay

    def __call__(self, step: Step, parameters: Iterable[nn.Parameter]) -> Tensor:
        if not self.gradients:
            self.gradients = {parameter: torch.zeros_like(parameter) for parameter in parameters}
        with torch.cuda.device(self.stream.device):
            if step not in self.graphs:
                self.graphs[step] = self._capture(step)
            graph, loss = self.graphs[step]
            graph.replay()
        for parameter, gradient in self.gradients.items():
            parameter.grad = gradient
        return loss.clone()

    def _capture(self, step: Step) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        parameters, stream, graph = list(self.gradients), self.stream, torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        # A rehearsal compiles the kernels and fills the caches. It must use up no random numbers.
        with torch.random.fork_rng([torch.cuda.current_device()]), torch.cuda.stream(stream):
            torch.autograd.grad(step(), parameters)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, self.pool, stream):
            loss = step()
            found = torch.autograd.grad(loss, parameters)
            for kept, gradient in zip(self.gradients.values(), found, strict=True):
                kept.copy_(gradient)
        return graph, loss.detach()
