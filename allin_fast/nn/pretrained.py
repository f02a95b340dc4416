"""Building, storing and finding pre-trained encoders."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from ..core import storage
from ..core.seeding import seeded
from ..errors import InputError
from .config import EncoderConfig
from .encoder import Encoder
from .model import AllIn
from .shared import ChannelShared

SHIPPED, FILE = Path(__file__).parents[1] / "encoders", "encoder.safetensors"


def build(config: EncoderConfig, seed: int, weights: storage.Tensors | None = None) -> Encoder:
    """In eval mode, with random weights unless they are given. Leaves torch's generator alone."""
    settings: dict[str, Any] = asdict(config) | {"seed": seed}
    settings["operators"] = "".join(config.operators).replace(",", "").upper()
    with seeded(seed):
        if settings.pop("architecture") == "paper":
            encoder: Encoder = AllIn(**settings, dropout=0.1, edge_operators=True)
        else:
            del settings["hidden_channels"], settings["num_layers"]
            encoder = ChannelShared(**settings)
    if weights is not None:
        encoder.load_state_dict(weights)
    encoder.config = config
    return encoder.eval()


def serialise(encoder: Encoder, recipe: dict[str, Any]) -> bytes:
    header = {"design": asdict(encoder.config), "recipe": recipe}
    return storage.pack("pretrain", header, {"encoder": encoder.state_dict()})


def restore(header: dict[str, Any], tensors: storage.Tensors) -> Encoder:
    config = EncoderConfig(**header["design"] | {"operators": tuple(header["design"]["operators"])})
    return build(config, 0, storage.section(tensors, "encoder"))


def load(name: str | PathLike[str]) -> Encoder:
    """A shipped name comes before a folder of that name."""
    names = sorted(file.parent.name for file in SHIPPED.glob(f"*/{FILE}"))
    folder = SHIPPED / name if name in names else Path(name).expanduser()
    if not folder.is_dir():
        raise InputError(f"{name} is neither a folder from `pretrain` nor one of {names}")
    encoder = restore(*storage.unpack(folder / FILE, "pretrain"))
    encoder.rescales = True
    return encoder
