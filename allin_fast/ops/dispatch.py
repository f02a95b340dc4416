"""A torch.library op that plain eager calls reach without the dispatcher.

The dispatcher is slow with list arguments, which shows beside a short kernel. Compilers, tracers
and tensor subclasses still get the registered op. torch.func and forward mode cannot see into a
kernel, so they get the op's composite, which is the same function in plain PyTorch.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _any_requires_grad, _is_tracing

from ..core.tensors import is_transformed

# This is private to torch. Without it, every call takes the registered op, which is only slower.
_dispatch_modes = getattr(torch._C, "_len_torch_dispatch_stack", lambda: 1)
Function = TypeVar("Function", bound=Callable[..., Any])


def constant_result(function: Function) -> Function:
    """As torch.compiler.assume_constant_result, which would take a second to import Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def like_first(first: Tensor, *_: Any) -> Tensor:
    """The fake of an op whose result has the shape and dtype of its first argument."""
    return first.new_empty(first.shape)


class Op:
    """Decorates a function that takes tensors, lists of tensors and scalars, and mutates none."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.registered = torch.library.custom_op(
            f"allin_fast::{function.__name__}", function, mutates_args=()
        )
        self.register_fake = self.registered.register_fake
        self.backward: Callable[..., Any] | None = None

    def register_autograd(
        self, backward: Callable[..., Any], setup_context: Callable[..., None]
    ) -> None:
        """`setup_context` must note which inputs need gradients: needs_input_grad is not kept."""
        self.backward, self.setup_context = backward, setup_context
        self.registered.register_autograd(backward, setup_context=setup_context)

    def register_composite(self, composite: Callable[..., Any]) -> None:
        self.composite = composite

    def __call__(self, *arguments: Any) -> Any:
        if not is_plain_eager(arguments[0]):
            if not is_transformed():
                return self.registered(*arguments)
            first = arguments[0][0] if isinstance(arguments[0], list) else arguments[0]
            with torch.autocast(first.device.type, enabled=False):
                return self.composite(*arguments)
        if not (torch.is_grad_enabled() and _any_requires_grad(*arguments)):
            return self.function(*arguments)
        if self.backward is None:
            return self.registered(*arguments)  # which raises if it is differentiated
        flat = _flattened(arguments)
        places = [i for i, x in enumerate(flat) if getattr(x, "requires_grad", False)]
        return _Eager.apply(self, arguments, places, *(flat[i] for i in places))


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Op, arguments: tuple[Any, ...], places: list[int], *_: Tensor) -> Any:
        output = op.function(*arguments)
        op.setup_context(ctx, arguments, output)
        ctx.op, ctx.places = op, places
        ctx.lengths = [len(x) if isinstance(x, list) else 1 for x in arguments]
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        flat: list[Tensor | None] = []
        for gradient, length in zip(ctx.op.backward(ctx, *grads), ctx.lengths, strict=True):
            flat += gradient if isinstance(gradient, list) else [gradient] * length
        return None, None, None, *(flat[i] for i in ctx.places)


def _flattened(arguments: Sequence[Any]) -> list[Any]:
    return [x for each in arguments for x in (each if isinstance(each, list) else (each,))]


def is_plain_eager(first: Tensor | list[Tensor]) -> bool:
    """Whether no compiler, tracer, transform or tensor subclass needs to see the ops."""
    tensor = first[0] if isinstance(first, list) else first
    return not (
        torch.compiler.is_compiling()
        or type(tensor) not in (Tensor, torch.nn.Parameter)
        or _dispatch_modes() > 0
        or is_transformed()
        or _is_tracing()
    )
