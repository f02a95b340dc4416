"""The processes of a run, and their collectives. In a single process, these exchange nothing.

Every rank must make the same calls in the same order.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ..errors import InputError

Value = TypeVar("Value")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0  # among the ranks on this machine
    group: Any = None  # of torch.distributed

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def for_work(self, can_share: bool) -> "Ranks | None":
        """The ranks that do some work. If it cannot be divided, all but the main rank get None."""
        if can_share or self.world_size == 1:
            return self
        log.warning("This task is not shared among processes, so only the first one works.")
        return ALONE if self.is_main else None

    def share(self, items: Tensor) -> Tensor:
        return items.tensor_split(self.world_size)[self.rank]

    def sum(self, values: Tensor) -> Tensor:
        return values if self.world_size == 1 else self._reduced(values, dist.ReduceOp.SUM)

    def max(self, values: Tensor) -> Tensor:
        return values if self.world_size == 1 else self._reduced(values, dist.ReduceOp.MAX)

    def all_to_all(self, rows: Tensor, sent: list[int], received: list[int]) -> Tensor:
        """Rank r gets the next sent[r] rows. Returns what arrives, in the order of the ranks."""
        out = rows.new_empty(sum(received), *rows.shape[1:])
        dist.all_to_all_single(out, rows.contiguous(), received, sent, self.group)
        return out

    def gather(self, rows: Tensor) -> Tensor:
        """Concatenates all the ranks' rows on the main rank. The others get no rows."""
        if self.world_size == 1:
            return rows
        counts, sent = self.all_gather_object(len(rows)), [len(rows)] + [0] * (self.world_size - 1)
        return self.all_to_all(rows, sent, counts if self.is_main else [0] * self.world_size)

    def all_gather(self, rows: Tensor) -> Tensor:
        """Concatenates all the ranks' rows, and gives the result to every rank."""
        if self.world_size == 1:
            return rows
        counts = self.all_gather_object(len(rows))
        out = rows.new_empty(sum(counts), *rows.shape[1:])
        for rank, part in enumerate(out.split(counts)):
            dist.broadcast(part.copy_(rows) if rank == self.rank else part, rank, self.group)
        return out

    def all_gather_object(self, value: Value) -> list[Value]:
        """Returns every rank's value. Values are pickled, so they should be small."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def broadcast_result(self, compute: Callable[[], Value]) -> Value:
        """Calls `compute` on the main rank alone, and returns its result on every rank."""
        values: list[Any] = [compute() if self.is_main else None]
        if self.world_size > 1:
            dist.broadcast_object_list(values, 0, self.group)
        return values[0]

    def require_same(self, values: dict[str, Any]) -> None:
        everyone = self.all_gather_object(values)
        for rank, theirs in enumerate(everyone):
            if differing := [name for name in theirs if theirs[name] != everyone[0].get(name)]:
                raise InputError(f"processes 0 and {rank} differ in {', '.join(differing)}")

    @contextmanager
    def local_main_first(self) -> Iterator[None]:
        """One rank on each machine goes ahead, so that the others find its downloads and caches."""
        if self.local_rank:
            self.all_gather_object(None)
        yield
        if not self.local_rank:
            self.all_gather_object(None)

    def sum_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """Sums in one message. A parameter that no rank used keeps None, so that Adam skips it."""
        if self.world_size == 1:
            return
        parameters = list(parameters)
        parts = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters]
        parts.append(parts[0].new_tensor([p.grad is not None for p in parameters]))
        *totals, users = self.sum(torch.cat(parts)).split([len(part) for part in parts])
        for parameter, total, is_used in zip(parameters, totals, users.tolist(), strict=True):
            parameter.grad = total.view_as(parameter) if is_used else None

    def _reduced(self, values: Tensor, operation: Any) -> Tensor:
        values = values.detach().clone(memory_format=torch.contiguous_format)
        dist.all_reduce(values, operation, self.group)
        return values


ALONE = Ranks()
