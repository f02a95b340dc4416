"""The version of every format, and the steps that bring a stored file up to it."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

Header = dict[str, Any]
Tensors = dict[str, Tensor]

FORMATS = {"train": 5, "transfer": 6, "edges": 2, "questions": 1, "pretrain": 2, "checkpoint": 4}
# These are written for other programs, or rebuilt when they differ, and so have no steps.
FORMATS |= {"metrics": 4, "cache": 2, "predictions": 1, "embeddings": 1, "explanation": 1}
FORMATS |= {"verdict": 1, "served": 1, "blend": 1}


def is_newer(header: Header) -> bool:
    return header["format"] > FORMATS.get(header["kind"], 0)


def checksum_has_types(header: Header) -> bool:
    return header["format"] > 1


def upgrade(header: Header, tensors: Tensors) -> None:
    """Changes both in place."""
    for version, step in _STEPS.get(header["kind"], {}).items():
        if header["format"] < version:
            step(header, tensors)
    header["format"] = FORMATS[header["kind"]]


def fixed_settings(flags: Header) -> Header | None:
    """The settings of a checkpoint from before `train` had a search or sampled batches."""
    return flags if "recipe" in flags and "learned_input" not in flags else None


def _add_what_c397240_lacked(header: Header, tensors: Tensors) -> None:
    header.setdefault("offsets" if header["kind"] == "train" else "arguments", None)
    header.setdefault("groups", {"version": 1, "rank": 1024})  # only `transfer` reads it
    if (schema := header["inputs"].setdefault("schema", None)) and "options" in schema:
        names = (column["name"] for column in schema["node_columns"])
        schema.setdefault("headers", {name: name for name in names})


_QUANTITY = "form", "median", "reach", "has_gaps"
_COLUMN_FIELDS = {
    "category": ("categories",),
    "vector": ("size", "has_gaps"),
    "text": ("form",),
    "keywords": ("form",),
}


def _type_the_schema(header: Header, tensors: Tensors) -> None:
    """Each kind of column got fields of its own, and the names of the classes went to the task."""
    inputs = header["inputs"]
    schema, inputs["relations"] = dict(inputs["schema"] or {}), inputs.get("relations") or []
    classes = schema.pop("classes", [])
    header["targets"] |= {"names": classes, "kinds": inputs.pop("labelled_kinds", None)}
    inputs["schema"] = schema or None
    if not schema:
        return

    def column(old: Header, place: str) -> Header:
        if old.get("state") is not None:
            _rename(tensors, f"scaling.text.{old['state']}.", f"scaling.schema.{place}.")
        kept = _COLUMN_FIELDS.get(old["kind"], _QUANTITY)
        return {name: old[name] for name in ("name", "kind", *kept)}

    for role in "node_columns", "edge_columns", "history_columns":
        schema[role] = [column(old, f"{role}.{i}") for i, old in enumerate(schema.get(role, []))]
    schema["clock"] = column(schema["clock"], "clock") if "clock" in schema else None
    schema["edge_classes"] = classes if schema["options"].get("edge_label") else []
    schema.pop("is_typed", None)


_HEAD_TENSORS = {"kernel": ("landmarks", "bandwidth"), "covariance": ("basis",)}
_GROUPS_BY_VERSION: dict[int, Header] = {
    1: {"rank": 1024, "diffusions": [2, 4, 8, 16], "label_steps": [0, 0, 4], "shares": 0},
    2: {"rank": 256, "diffusions": [2, 4, 16], "label_steps": [0, 0, 4, 10], "shares": 2},
}


def _type_the_heads(header: Header, tensors: Tensors) -> None:
    """Each kind of head got tensors of its own, and the groups' settings replaced their version."""
    _type_the_schema(header, tensors)
    groups = header["groups"]
    header["groups"] = _GROUPS_BY_VERSION[groups["version"]] | {"wide_rank": groups["rank"]}
    header["groups"]["goes_by_ids"] = False
    header["plan"] = [
        ("propagation" if kind.isdigit() else "kernel" if kind == "coarse" else kind, names)
        for kind, names in header["plan"]
    ]
    kinds = {f"heads.{i}": kind for i, (kind, _) in enumerate(header["plan"])} | {"trend": "linear"}
    for place, kind in kinds.items():
        for name in {"landmarks", "bandwidth"} - {*_HEAD_TENSORS.get(kind, ())}:
            tensors.pop(f"{place}.{name}", None)
    _rename(tensors, "trend.", "kriging.")
    header.setdefault("trees", None)


def _add_facts(header: Header, tensors: Tensors) -> None:
    _type_the_schema(header, tensors)
    lacked = {"has_unlabelled_history": False, "trend": None, "shift": None, "repeats": False}
    header["facts"] = lacked | header["facts"]


def _rename(tensors: Tensors, old: str, new: str) -> None:
    for name in [name for name in tensors if name.startswith(old)]:
        tensors[new + name.removeprefix(old)] = tensors.pop(name)


# For each kind of file, the step that leads to each version.
_STEPS: dict[str, dict[int, Callable[[Header, Tensors], None]]] = {
    "train": {3: _add_what_c397240_lacked, 5: _type_the_schema},
    "transfer": {5: _add_what_c397240_lacked, 6: _type_the_heads},
    "edges": {2: _add_facts},
    "checkpoint": {4: lambda header, _: header.update(choices={})},  # of the GPU's tuning
}
