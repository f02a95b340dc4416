"""A layer in two halves, each of which needs only a block of rows.

A row depends on other rows in two ways: A acts on the narrow H W_A, and the covariances need sums
over all rows. Each block *sends* its part of both. Once all have, each *receives* its output.
"""

import torch
from torch import Tensor

from ...ops.products import expand, gram, linear
from ..layers import Layer
from ..plan import Path


def leaf(values: Tensor) -> Tensor:
    """Detaches a tensor, so that a backward pass stops there and leaves its gradient in `.grad`."""
    return values.detach().requires_grad_(torch.is_grad_enabled())


class SplitLayer:
    """The sums are Hᵀ F with `sums_first`, else Fₚᵀ (H Wₚ). `factors` are one block's rows of F."""

    def __init__(self, layer: Layer, parts: int) -> None:
        form, self.hops, self.backend = layer.form, parts, layer.plan.backend
        self.sums_first = layer.plan.path is not Path.WEIGHTS_FIRST
        self.weight, self.affine = form.unshared(layer.weight), layer.affine
        self.layer = layer._replace(affine=leaf(layer.affine))
        self.parts = [leaf(part.contiguous()) for part in self.weight.split(form.slices, 1)]
        self.identity, self.adjacent, *self.inner = self.parts
        self.propagates = bool(form.slices[1])

    @torch.no_grad()
    def send(self, h: Tensor, factors: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The block's rows of H W_A, and its share of the sums."""
        backend = self.backend
        narrow = linear(h, self.adjacent, backend) if self.propagates else h[:, :0]
        if self.sums_first:
            return narrow, [gram(h, f, 1, backend)[0] for f in factors]
        pairs = zip(factors, self.inner, strict=True)
        return narrow, [gram(f, linear(h, w, backend), self.hops, backend) for f, w in pairs]

    def settle(self, sums: list[Tensor]) -> None:
        """Turns the sums over all rows into the small blocks by which `receive` multiplies F."""
        self.sums = self.products = [leaf(each) for each in sums]
        if self.sums_first:
            pairs = zip(self.sums, self.inner, strict=True)
            self.products = [gram(each, w, self.hops, self.backend) for each, w in pairs]
        self.blocks = [leaf(each) for each in self.products]

    def receive(self, h: Tensor, propagated: Tensor, factors: list[Tensor]) -> Tensor:
        """The block's output, given its rows of A H W_A."""
        backend = self.backend
        terms = [linear(h, self.identity, backend)] if self.identity.shape[1] else []
        terms += [propagated] * self.propagates
        return self.layer.form.assembled(terms, factors, self.blocks, backend)

    def sum_gradients(self) -> list[Tensor]:
        """This rank's part of the sums' gradients, once every `receive` has been backpropagated."""
        torch.autograd.backward(self.products, [_gradient(each) for each in self.blocks])
        return [_gradient(each) for each in self.sums]

    @torch.no_grad()
    def send_backward(
        self,
        h: Tensor,
        factors: list[Tensor],
        narrow_grad: Tensor,
        sum_grads: list[Tensor],
        h_grad: Tensor | None,
    ) -> None:
        """Adds to the weights' gradients and `h_grad`, by hand, as autograd would repeat `send`."""
        backend, products = self.backend, [(self.adjacent, narrow_grad)] * self.propagates
        for f, grad, w in zip(factors, sum_grads, self.inner, strict=True):
            if not self.sums_first:
                products.append((w, expand(f, grad, w.shape[1], backend)))
            elif h_grad is not None:
                h_grad += linear(f, grad.T, backend)
        for w, grad in products:
            w.grad = _gradient(w) + gram(h, grad, 1, backend)[0]
            if h_grad is not None:
                h_grad += linear(grad, w.T, backend)

    def finish(self) -> None:
        """Passes the gradients on to the parameters."""
        grads = torch.cat([_gradient(part) for part in self.parts], 1), _gradient(self.layer.affine)
        torch.autograd.backward((self.weight, self.affine), grads)


def _gradient(values: Tensor) -> Tensor:
    return torch.zeros_like(values) if values.grad is None else values.grad
