"""served.safetensors: a model, its graph, and what the nodes hold. It is mapped, and not read."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..core import storage
from ..core.storage import Stored, Tensors, prefixed, section
from ..core.tensors import sparse
from ..data.graph_data import Codes, Edges, Feature, GraphData, Nodes
from ..data.tables.table import as_text
from ..tasks.predictions import Predictions
from .growth import Index
from .links import Links
from .scopes import States
from .state import State


def write(state: State, file: BinaryIO) -> None:
    (model, tensors), graph, states = state.model.stored(), state.grown(), state.all_states()
    header = {"model": model, "count": state.count, "first_counter": state.first_counter}
    tensors = prefixed("model", tensors) | prefixed(
        "index", dict(zip(("hashes", "rows"), _sorted(graph), strict=True))
    )
    for name, part in ("nodes", graph.nodes), ("edges", graph.edges):
        header[name], own = _stored(part)
        tensors |= prefixed(name, own)
    if states is not None:
        header["states"] = states.starts, states.reads, len(states.summaries)
        tensors |= {"states.held": states.held, "states.totals": states.totals}
        tensors |= prefixed("links", states.links._asdict())
        tensors |= {f"summaries.{i}": each for i, each in enumerate(states.summaries)}
    if state.answers is not None:
        values, probabilities, header["classes"] = state.all_answers()
        tensors["answers.values"] = values
        tensors |= {} if probabilities is None else {"answers.probabilities": probabilities}
    storage.write("served", header, tensors, file)


def _sorted(graph: GraphData) -> tuple[Tensor, Tensor]:
    index = Index.of(graph)
    return index.hashes, index.rows


def read(path: Path) -> tuple[Stored, Any]:
    """The stored model, and a function from that model to the state."""
    header, tensors = storage.mapped(path, "served")
    model = header["model"], {n: each.clone() for n, each in section(tensors, "model").items()}

    def state_of(model: Any) -> State:
        def read_graph() -> GraphData:
            nodes, edges = (_restored(header[n], section(tensors, n)) for n in ("nodes", "edges"))
            return GraphData(
                "the served graph", Nodes(**nodes), Edges(**edges), schema=model.preprocessor.schema
            )

        index = Index(**section(tensors, "index"))
        state = State(
            model,
            header["count"],
            read_graph,
            index,
            "edges.weight" in tensors,
            header["first_counter"],
        )
        if "states" in header:
            starts, reads, count = header["states"]
            summaries = [tensors[f"summaries.{i}"].clone() for i in range(count)]
            held, totals = tensors["states.held"], tensors["states.totals"]
            links = Links(**section(tensors, "links"))
            state.states = States(held, totals, starts, reads, summaries, links)
        if "classes" in header:
            answers = tensors["answers.values"], tensors.get("answers.probabilities")
            state.answers = Predictions(*answers, header["classes"])
        return state

    return model, state_of


def _stored(part: Nodes | Edges) -> Stored:
    header: dict[str, Any] = {}
    tensors: Tensors = {}
    for name in (each.name for each in fields(part) if each.name != "texts"):
        value = getattr(part, name)
        if isinstance(value, Codes):
            tensors[name], header[name] = value.values, value[1:]
        elif isinstance(value, np.ndarray):  # of ids or kinds
            is_plain = value.dtype.kind in "iuf" or all(type(each) in (str, int) for each in value)
            text = json.dumps((value if is_plain else as_text(value)).tolist()).encode()
            tensors[f"{name}:json"] = torch.frombuffer(bytearray(text), dtype=torch.uint8)
        elif isinstance(value, Tensor) and value.is_sparse:
            tensors |= {name: value.values(), f"{name}:places": value.indices()}
            header[name] = value.shape
        else:
            (tensors if isinstance(value, Tensor) else header)[name] = value
    return header, tensors


def _restored(header: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    found = header | {"features": [Feature(*each) for each in header["features"]]}
    for key, value in tensors.items():
        name, _, form = key.partition(":")
        if form == "json":
            found[name] = pd.Series(json.loads(value.numpy().tobytes())).to_numpy()
        elif name == "codes":
            found[name] = Codes(value, *header[name])
        elif (places := tensors.get(f"{key}:places")) is not None:
            found[name] = sparse(places[0], places[1], value, tuple(header[name]))
        elif not form:
            found[name] = value
    return found
