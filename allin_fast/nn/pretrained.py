"""The files of pre-trained encoders."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from ..core import storage
from ..errors import InputError
from .config import EncoderConfig
from .encoder import Encoder

SHIPPED, FILE = Path(__file__).parents[1] / "encoders", "encoder.safetensors"


def serialise(encoder: Encoder, recipe: dict[str, Any]) -> bytes:
    header = {"design": asdict(encoder.config), "recipe": recipe}
    return storage.pack(*storage.stored("pretrain", header, {"encoder": encoder.state_dict()}))


def config_of(header: dict[str, Any]) -> EncoderConfig:
    return EncoderConfig(**header["design"] | {"operators": tuple(header["design"]["operators"])})


def read(name: str | PathLike[str]) -> tuple[EncoderConfig, storage.Tensors]:
    """With its weights. A shipped name comes before a folder of that name."""
    names = sorted(file.parent.name for file in SHIPPED.glob(f"*/{FILE}"))
    folder = SHIPPED / name if name in names else Path(name).expanduser()
    if not folder.is_dir():
        raise InputError(f"{name} is neither a folder from `pretrain` nor one of {names}")
    header, tensors = storage.unpack(folder / FILE, "pretrain")
    return config_of(header), storage.section(tensors, "encoder")
