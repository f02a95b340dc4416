"""A trained model as one safetensors file. docs/formats.md describes it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from ..data.features import Scaling
from ..errors import InputError
from .loop import Fit
from .predictor import Predictor
from .settings import Settings
from .targets import Targets

FORMAT = 1


class SavedModel(NamedTuple):
    model: Predictor
    settings: Settings
    targets: Targets
    scalings: dict[str, Scaling]
    directed: bool
    with_features: bool


def serialise(
    fit: Fit, settings: Settings, scalings: dict[str, Scaling], directed: bool, with_features: bool
) -> bytes:
    tensors = {f"model.{name}": value for name, value in fit.model.state_dict().items()}
    for name, scaling in scalings.items():
        tensors |= {f"scaling.{name}.{field}": value for field, value in scaling._asdict().items()}
    header = {
        "format": FORMAT,
        "settings": asdict(settings),
        "targets": asdict(fit.targets),
        "level": "node" if fit.model.readout is None else "graph",
        "directed": directed,
        "features": with_features,
    }
    return save(tensors | fit.projections, {"allin_fast": json.dumps(header)})


def load(path: Path) -> SavedModel:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["allin_fast"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{path} is damaged, or is not a model of allin_fast: {error}") from error
    if header["format"] > FORMAT:
        raise InputError(f"{path} has format {header['format']}, which needs a newer allin_fast")
    settings = Settings(
        **header["settings"] | {"operators": tuple(header["settings"]["operators"])}
    )
    targets = Targets(**header["targets"])
    model = Predictor(settings, targets.width, header["level"] == "graph", seed=0)
    model.load_state_dict({k[6:]: value for k, value in tensors.items() if k.startswith("model.")})
    scalings = {
        name: Scaling._make(tensors[f"scaling.{name}.{field}"] for field in Scaling._fields)
        for name in ("x", "edge_attr")
        if f"scaling.{name}.gain" in tensors
    }
    flags = header["directed"], header["features"]
    return SavedModel(model.eval(), settings, targets, scalings, *flags)
