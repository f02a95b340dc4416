"""A model with its graph's state, which answers for new nodes."""

import threading
from contextlib import nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..core.storage import pack
from ..data.dataset import Dataset
from ..data.graph_data import Edges, GraphData, Nodes
from ..edges.links import LinkModel
from ..errors import InputError
from ..migrations import files as versions
from ..pipeline import output
from ..pipeline.hardware import Hardware
from ..pipeline.options import Options
from ..serving import files
from ..serving.frames import plain_arrival
from ..serving.state import State
from ..tasks.predictions import with_names
from .arrivals import read_arrival, rows_in
from .inference import for_level, restored, rows_for
from .recommendation import recommend


class Served:
    """What `serve` returns. It runs on the CPU, and any number of threads may use it at once.

    New rows are `(nodes, edges)` or `Tables`, with the columns of the fit. For a model of arrays
    they are `(x, edge_index)`, a dict of arrays or PyG's `Data`, and the new nodes' numbers follow
    those of the graph. Edges may join new nodes and old ones in any way.

    Examples:
        >>> served = Transfer().fit(data).serve(data)
        >>> served.add((x[:2], [[30, 31], [2, 3]]))
        >>> served.num_nodes
        32
    """

    def __init__(self, state: State) -> None:
        self._state, self._writing = state, threading.Lock()

    @staticmethod
    def of(model: Any, graph: GraphData, allow_new_graph: bool) -> "Served":
        if model.level != "node" and not isinstance(model, LinkModel):
            raise InputError(
                f"serve needs a model of nodes, or one that ranks links. For this one, of "
                f"{model.level}s, use `predict`."
            )
        model, graph = (
            model.to(Hardware.of("cpu")),
            for_level(Dataset.unlabelled(graph), "node").graph,
        )
        if model.level == "node" and graph.nodes.time is not None:
            graph = model.known.told(graph, allow_new_graph)
        elif model.level == "node":
            rows, seen = model.known.labels_in(graph, allow_new_graph)
            shape = graph.num_nodes, model.known.labels[:1].numel()
            labels = torch.full(shape, torch.nan, dtype=torch.float64)
            labels[rows] = seen.double().reshape(len(rows), shape[1])
            graph = graph.with_nodes(labels=labels)
        return Served(State.of(model, graph))

    @property
    def num_nodes(self) -> int:
        """With those that were added."""
        return self._state.count

    @torch.inference_mode(False)
    def predict_table(self, data: Any = None, *, ids: Any = None) -> pd.DataFrame:
        """Answer for new nodes, from their own rows and their edges. It changes nothing.

        Args:
            data: The new rows. Their labels are ignored. None asks for the nodes that are kept,
                whose answers date from the last `refresh`, or else from when they were added.
            ids: The only nodes to give rows for, in this order.

        Returns:
            A row for each node, as from the model's `predict_table`.

        Raises:
            ValueError: An id is repeated, an edge leads to no node, or a column is missing.

        Examples:
            >>> Transfer().fit(data).serve(data).predict_table(ids=[3]).prediction.tolist()
            [1]
        """
        state = self._state
        if state.model.level != "node":
            raise InputError("this model is for links: use `recommend`, or --top-k")
        if data is None:
            with self._writing:
                predictions, nodes = (state := self._state).all_answers(), state.grown().nodes
            if ids is not None:
                rows = rows_in(
                    state, list(ids) if pd.api.types.is_list_like(ids) else [ids]
                ).numpy()
                predictions, ids = predictions.at(torch.from_numpy(rows)), None
            else:
                rows = np.arange(nodes.count)
            names = nodes.names[rows]
        else:
            # An answer from the whole graph must not meet an `add`. The others need not wait.
            with self._writing if state.states is None else nullcontext():
                schema = (state := self._state).model.preprocessor.schema
                arrival = (schema and plain_arrival(state, data, schema)) or read_arrival(
                    state, data
                )
                predictions, nodes = (
                    state.answer(arrival).checked("the new nodes"),
                    arrival.graph.nodes,
                )
            rows = np.flatnonzero(arrival.is_new)
            names = arrival.rows.numpy()[rows] if nodes.ids is None else nodes.ids[rows]
        about = Nodes(
            len(rows), ids=names, kinds=None if nodes.kinds is None else nodes.kinds[rows]
        )
        dataset, task = (
            Dataset.unlabelled(GraphData("the new nodes", about, Edges.none())),
            state.model.task,
        )
        return rows_for(
            with_names(predictions.columns(), dataset, task.names, task.kinds), dataset, ids
        )

    def recommend(
        self, data: Any = None, k: int = 10, *, sources: Any = None, new_only: bool = False
    ) -> pd.DataFrame:
        """For a model of links: the best targets of a few sources, new ones included.

        Args:
            data: New rows to take into account without keeping them. That takes the whole graph,
                as does the first call after an `add`.
            k: As for `Transfer.recommend`, like the others.
            sources: Their ids.
            new_only: Leave out the links that the graph has.

        Returns:
            As for `Transfer.recommend`.

        Examples:
            >>> Transfer(task="link").fit(data).serve(data).recommend(k=3, sources=[0]).shape
            (3, 5)
        """
        if self._state.model.level != "link":
            raise InputError("recommend and --top-k need a model of links, and this is for nodes")
        with self._writing:
            state = self._state
            graph, snapshot = (
                state.snapshot if data is None else (state.grown(read_arrival(state, data)), None)
            )
        return recommend(state.model, graph, k, sources, new_only, snapshot)

    @torch.inference_mode(False)
    def add(self, data: Any = None, y: Any = None) -> None:
        """Keep new nodes, edges and labels, so that later answers use them.

        Args:
            data: The new rows, with any labels that they have.
            y: A dict or a Series of more labels by id, also for old nodes.

        Raises:
            ValueError: As for `predict_table`. The state then stays as it was.

        Examples:
            >>> Transfer().fit(data).serve(data).add(y={4: 0})
        """
        with self._writing:
            self._state.add(read_arrival(self._state, data, y))

    @torch.inference_mode(False)
    def refresh(self) -> None:
        """Compute all the states again from the grown graph, which makes them exact.

        Examples:
            >>> Transfer().fit(data).serve(data).refresh()
        """
        with self._writing:
            self._state = State.of(self._state.model, self._state.grown())

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the state, for `load` and for `allin-fast predict --model`.

        Args:
            folder: Where to. An earlier state of this model there is replaced in one step.
            overwrite: Replace another model's run in that folder.

        Examples:
            >>> Transfer().fit(data).serve(data).save(folder)
        """
        folder, model = Path(folder).expanduser(), pack(*self._state.model.stored())
        output.settle(folder)
        is_same = (path := folder / output.MODEL).is_file() and path.read_bytes() == model
        with self._writing, output.claimed(Options(out=folder, overwrite=overwrite or is_same)):
            state = {output.SERVED: partial(files.write, self._state)}
            if is_same:
                output.replace_files(folder, state)  # type: ignore[arg-type]
            else:
                output.write(folder, {output.MODEL: model, **state})

    @staticmethod
    def load(folder: str | PathLike[str]) -> "Served":
        """Open what `save` wrote. The file is mapped, so its size does not matter.

        Args:
            folder: The folder that holds served.safetensors.

        Returns:
            The state as it was saved.

        Examples:
            >>> Transfer().fit(data).serve(data).save(folder)
            >>> Served.load(folder).num_nodes
            30
        """
        output.settle(folder := Path(folder).expanduser())
        model, state_of = files.read(folder / output.SERVED)
        versions.upgrade(*model)
        return Served(state_of(restored(*model).to(Hardware.of("cpu"))))
