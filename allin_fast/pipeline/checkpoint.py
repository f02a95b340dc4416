"""Saving a run's progress, so that --resume gives what an unbroken run would have."""

import hashlib
import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from allin_kernels import choices

from ..core import memmap, storage
from ..core.tensors import dense
from ..data.dataset import Dataset
from ..data.labels import EdgeLabels
from ..data.tables.table import as_text
from ..distributed.launch import before_stopping
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError, is_out_of_memory
from ..migrations import files
from . import output
from .options import ResumableOptions

log = logging.getLogger(__name__)
State = dict[str, Any]  # JSON's types, tensors and bytes, nested
_MOST_DENSE = 2**26  # cells
_FREE_TO_CHANGE = "out", "overwrite", "resume", "checkpoint_every", "no_baselines"


class Checkpoint:
    """Holds the latest whole state in memory, so that an interrupt can write it at once.

    Only the main rank reads and writes it, and nothing in it depends on the number of ranks.
    """

    def __init__(
        self,
        folder: Path,
        options: ResumableOptions,
        settings: State,
        inputs: dict[str, str],
        ranks: Ranks = ALONE,
    ) -> None:
        self.path, self.interval = folder / output.CHECKPOINT, options.checkpoint_every
        flags = {
            f"--{n.replace('_', '-')}": v for n, v in settings.items() if n not in _FREE_TO_CHANGE
        }
        self.identity = json.loads(json.dumps(flags | inputs, default=str))
        self.writes = ranks.is_main
        ranks.require_same(self.identity | {"--device": None})
        self.state, tuned = ranks.broadcast_result(
            lambda: self._read(options) if options.resume else ({}, {})
        )
        choices.made.update(tuned)  # another block size would round differently
        self.written = time.monotonic()

    def keep(self, state: State, now: bool = False) -> None:
        """Nothing may change `state` afterwards."""
        self.state = state
        if now or time.monotonic() - self.written >= self.interval:
            self._write()

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """An interrupt, the loss of a rank or a lack of memory writes the checkpoint first."""
        try:
            with before_stopping(self._write_last):
                yield
        except (KeyboardInterrupt, MemoryError, RuntimeError) as error:
            if isinstance(error, KeyboardInterrupt) or is_out_of_memory(error):
                self._write_last()
            raise

    def _write_last(self) -> None:
        if self.state:
            self._write()
            log.warning("Stopped. Go on with --out %s --resume", self.path.parent)

    def _write(self) -> None:
        if not self.writes:
            return
        tensors: storage.Tensors = {}
        header = {"identity": self.identity, "state": _without_tensors(self.state, tensors)}
        header["choices"] = choices.made
        content = partial(storage.write, "checkpoint", header, storage.prefixed("state", tensors))
        output.replace_files(self.path.parent, {self.path.name: content})
        self.written = time.monotonic()

    def _read(self, options: ResumableOptions) -> tuple[State, dict[str, str]]:
        if not self.path.exists():
            log.info("There is no checkpoint in %s, so this starts afresh.", self.path.parent)
            return {}, {}
        header, tensors = storage.unpack(self.path, "checkpoint")
        old, new = header["identity"], self.identity
        changes = [
            f"{name} was {was}, and is {new.get(name)}" if name[0] == "-" else f"{name} changed"
            for name in old | new  # a flag that the checkpoint does not name counts as off
            if (was := old.get(name)) != new.get(name) and (name in old or new[name])
        ]
        if changes:
            raise InputError(f"cannot resume {self.path.parent}: {'; '.join(changes)}")
        return _with_tensors(header["state"], storage.section(tensors, "state")), header["choices"]


def fixed_settings(options: ResumableOptions) -> State | None:
    """Those that the run to be resumed must go on with, in place of its recipe's."""
    return files.fixed_settings(resumed_flags(options))


def resumed_flags(options: ResumableOptions) -> State:
    if not (options.resume and options.out and (path := options.out / output.CHECKPOINT).exists()):
        return {}
    identity = storage.unpack(path, "checkpoint")[0]["identity"]
    return {name[2:].replace("-", "_"): v for name, v in identity.items() if name[0] == "-"}


def digests(dataset: Dataset) -> dict[str, str]:
    graph, labels, edges = dataset.graph, dataset.labels, dataset.graph.edges
    ids = graph.nodes.ids if graph.ptr is None else graph.graph_ids
    has_names = labels.names or graph.schema is not None
    parts: dict[str, list[Any]] = {
        "edges": [edges.index, edges.weight, graph.ptr],
        "features": [graph.nodes.x, edges.attr],
        "labels": [labels.y, as_text(labels.names).tolist() if has_names else None],
        "splits": [rows for split in labels.splits for rows in split],
        "ids": [None if ids is None else as_text(ids).tolist()],
    }
    parts["features"] += [each.codes.values for each in (graph.nodes, edges) if each.codes]
    history = labels.history.columns if isinstance(labels, EdgeLabels) else None
    if any(each is not None for each in (edges.time, edges.part, history)):
        parts["edges' times, split and history"] = [edges.time, edges.part, history]
    found = {}
    for name, values in parts.items():
        digest = hashlib.sha256()
        for value in values:
            is_tensor = isinstance(value, Tensor)
            digest.update(json.dumps(value.shape if is_tensor else value).encode())
            is_edges = value is edges.index
            for matrix in [*value] if is_edges else _matrices(value) if is_tensor else []:
                for block in memmap.blocks(matrix):
                    digest.update((block.long() if is_edges else block).contiguous().numpy().data)
        found[f"the {name}"] = digest.hexdigest()
    return found


def _matrices(value: Tensor) -> list[Tensor]:
    """A small sparse matrix has the digest of its dense form."""
    is_large = value.is_sparse and value.numel() > _MOST_DENSE
    return [value.indices(), value.values()] if is_large else [dense(value)]


def snapshot(model: nn.Module, optimisers: Sequence[Optimizer]) -> State:
    """The weights, the moments of the optimisers' parameters in turn, and the random generators."""
    device = next(model.parameters()).device
    moments = [each.state.get(weight) for each in optimisers for weight in _weights_of(each)]
    return {
        "weights": copied(model.state_dict()),
        "moments": {str(i): copied(each) for i, each in enumerate(moments) if each},
        "random": torch.get_rng_state(),
        "cuda_random": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def restore(model: nn.Module, optimisers: Sequence[Optimizer], state: State) -> None:
    model.load_state_dict(state["weights"])
    numbers = count()
    for each in optimisers:
        found = [state["moments"].get(str(next(numbers))) for _ in _weights_of(each)]
        moments = {i: copied(own) for i, own in enumerate(found) if own}
        each.load_state_dict(each.state_dict() | {"state": moments})
    torch.set_rng_state(state["random"])
    if state["cuda_random"] is not None:
        torch.cuda.set_rng_state(state["cuda_random"], next(model.parameters()).device)


def _weights_of(optimiser: Optimizer) -> list[Tensor]:
    return [weight for group in optimiser.param_groups for weight in group["params"]]


def copied(tensors: storage.Tensors) -> storage.Tensors:
    return {name: value.clone() for name, value in tensors.items()}


def _without_tensors(value: Any, tensors: storage.Tensors) -> Any:
    if isinstance(value, Tensor | bytes):
        is_bytes, name = isinstance(value, bytes), str(len(tensors))
        tensors[name] = (
            value
            if isinstance(value, Tensor)
            else torch.frombuffer(bytearray(value), dtype=torch.uint8)
        )
        return {"$bytes" if is_bytes else "$tensor": name}
    if isinstance(value, dict):
        return {name: _without_tensors(each, tensors) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_tensors(each, tensors) for each in value]
    return value


def _with_tensors(value: Any, tensors: storage.Tensors) -> Any:
    if isinstance(value, list):
        return [_with_tensors(each, tensors) for each in value]
    if not isinstance(value, dict):
        return value
    if "$bytes" in value:
        return tensors[value["$bytes"]].numpy().tobytes()
    if "$tensor" in value:
        return tensors[value["$tensor"]]
    return {name: _with_tensors(each, tensors) for name, each in value.items()}
