"""The state of a released pickle, in today's form.

An estimator is pickled with the header and tensors of its model's file. Released ones held the
model's objects instead, which are read here as plain records and turned into that release's file.
"""

from typing import Any

import torch

from .files import Header, Tensors, upgrade

State = dict[str, Any]
_RENAMED = {
    "Encoder": {"design": "config"},
    "Graph": {"_batching": "batching", "_derived": "cache"},
    "Operators": {
        "_factors": "factors",
        "_adjacency": "adjacency_matrix",
        "_edge_projection": "edge_projection",
    },
}
_HEAD = "weight", "bias", "landmarks", "bandwidth", "basis"
_FOREST = "roots", "columns", "thresholds", "children", "values"


def upgraded(kind: str, state: State) -> State:
    """For an `Encoder`, a `Graph` or `Operators`."""
    state = {_RENAMED[kind].get(name, name): value for name, value in state.items()}
    if state.pop("_derived", None) is not None:  # its entries had other keys
        state["cache"] = {}
    return state


def upgraded_layer(state: State) -> State:
    """A released layer kept no summary, and held prepared operators to all of its settings."""
    state["_buffers"].setdefault("pair_channels", None)
    return {"track_running_stats": False, "_automatic": ()} | state


def stored_model(model: Any) -> tuple[Header, Tensors]:
    """Today's header and tensors, from what a pickle holds as an estimator's model."""
    header, tensors = model if isinstance(model, tuple) else _as_file(vars(model))
    upgrade(header, tensors)
    return header, tensors


def _as_file(model: State) -> tuple[Header, Tensors]:
    tensors: Tensors = {}

    def add(group: str, members: Any) -> None:
        tensors.update({f"{group}.{n}": v for n, v in dict(members).items() if v is not None})

    header = {"arguments": model.get("arguments")}
    if "targets" in model:  # the names of c397240
        model |= {"preprocessor": model["inputs"], "extractor": model["viewer"]}
        header["targets"] = vars(model["targets"])
    else:
        header["targets"] = {"task": model["task"].name, **vars(model["task"])}
    if model.get("known") is not None:
        add("known", model["known"]._asdict())

    if "settings" in model:
        header |= {"kind": "train", "format": 3, "settings": vars(model["settings"])}
        header |= {"level": "node" if model["known"] else "graph", "offsets": model["offsets"]}
        add("model", model["model"].state_dict())
        add("drawn", model["drawn"])
    elif "facts" in model:
        level = "link" if "budget" in model["facts"] else "edge"
        header |= {"kind": "edges", "format": 1, "level": level}
        header |= {"seed": model["seed"], "facts": model["facts"]}
        model["preprocessor"] = model["nodes"].preprocessor
        add("views", {"components": model["nodes"].components})
        text = bytearray(model["trees"].model_to_string().encode())
        add("trees", {"text": torch.frombuffer(text, dtype=torch.uint8)})
    else:
        extractor, heads = vars(model["extractor"]), vars(model["heads"])
        encoder, is_first = extractor["encoder"], "version" not in extractor
        header |= {"kind": "transfer", "format": 1 if is_first else 5, "level": model["level"]}
        header |= {
            "design": None if encoder is None else vars(encoder.config),
            "seed": extractor["seed"],
        }
        header["plan"] = heads["plan"]
        if not is_first:
            header["groups"] = {name: extractor[name] for name in ("version", "rank")}
        if trees := heads.get("trees"):
            header["trees"], tensors["heads.trees"] = trees.inputs, trees.text
        add("encoder", encoder.state_dict() if encoder is not None else {})
        add("views", extractor["statistics"])
        add("heads", {name: heads.get(name) for name in ("weights", "biases", "offsets", "mixing")})
        add("trend", zip(_HEAD, model.get("trend") or (), strict=False))
        for i, ((kind, _), head) in enumerate(zip(heads["plan"], heads["heads"], strict=True)):
            add(f"heads.{i}", zip(_FOREST if kind == "forest" else _HEAD, head, strict=False))

    header["inputs"] = inputs = dict(vars(model["preprocessor"]))
    inputs.pop("weighs_words", None)
    for name, scaling in inputs.pop("scalings").items():
        add(f"scaling.{name}", scaling._asdict())
    if (words := inputs.pop("words", None)) is not None:
        add("scaling.words", words._asdict())
    if inputs["schema"] is not None:
        inputs["schema"] = dict(inputs["schema"])
        add("scaling.text", inputs["schema"].pop("text", {}))
    return header, tensors
