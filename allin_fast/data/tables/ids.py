"""One normal form for an id, whatever file or object it came from."""

from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .table import as_text, without_point


def normal_form(ids: Any) -> pd.Series:
    """As text, in which 7, 7.0, "7.0" and " 7" are one, and so are two ways to store an accent."""
    text = as_text(ids).str.strip()
    return without_point(text if text.str.isascii().all() else text.str.normalize("NFC"))


def hashed(text: pd.Series | list[str]) -> Tensor:
    """64 bits for each. Saved models depend on these."""
    hashes = (
        blake2b(each.encode(), digest_size=8).digest()
        for each in (text if isinstance(text, list) else text.tolist())
    )
    return torch.from_numpy(np.frombuffer(b"".join(hashes), "<i8").astype(np.int64))


def order_keys(ids: Any) -> Tensor:
    """A number for each id, which does not depend on the order of the rows.

    Ids such as 1, 2, 3 or n1, n2, n3 count from 0, and so agree with the rows of an array.
    """
    return keys_by(text := normal_form(ids), first_counter(text))


def first_counter(text: pd.Series) -> int | None:
    """The least number of normal ids that differ only in their number."""
    prefixes, numbers = _split(text)
    is_alike = len(numbers) == len(text) and prefixes.nunique() == 1
    return int(numbers.min()) if is_alike else None


def keys_by(text: pd.Series, first: int | None) -> Tensor:
    if first is not None and len(numbers := _split(text)[1]) == len(text):
        return torch.tensor((numbers - first).to_numpy())
    return hashed(text) & (2**62 - 1)


def are_counters(ids: Any) -> bool:
    """Whether they count up, as 0, 1, 2 or user_1, user_2 do, which another graph's may do too."""
    numbers = _split(normal_form(ids))[1]
    return 2 * len(numbers) > len(ids) and numbers.max() - numbers.min() < 10 * len(ids)


def _split(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Of those that end in their only number: what comes before it, and the number."""
    text = text[text.str.fullmatch(r"[^0-9]*[0-9]{1,18}")]
    numbers = text.str.replace("[^0-9]", "", regex=True).astype("int64")
    return text.str.rstrip("0123456789"), numbers
