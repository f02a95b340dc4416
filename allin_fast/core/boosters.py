"""LightGBM's trees as a tensor of their text form, so that a model's file holds no pickle."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from lightgbm import Booster


def as_tensor(booster: "Booster") -> Tensor:
    return torch.frombuffer(bytearray(booster.model_to_string().encode()), dtype=torch.uint8)


def from_tensor(text: Tensor) -> "Booster":
    from lightgbm import Booster  # it takes a second to import

    return Booster(model_str=text.cpu().numpy().tobytes().decode())
