"""One normal form for an id, whatever file or object it came from."""

from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .tables.table import as_text, without_point

_PLAIN = r"0|[1-9]\d{0,5}|[1-3]\d{6}"  # below four million


def normal_form(ids: Any) -> pd.Series:
    """As text, in which 7, 7.0, "7.0" and " 7" are one, and so are two ways to store an accent."""
    text = as_text(ids).str.strip()
    return without_point(text if text.str.isascii().all() else text.str.normalize("NFC"))


def hashed(text: pd.Series) -> Tensor:
    """64 bits for each. Saved models depend on these."""
    hashes = (blake2b(each.encode(), digest_size=8).digest() for each in text.tolist())
    return torch.from_numpy(np.frombuffer(b"".join(hashes), "<i8").astype(np.int64))


def order_keys(ids: Any) -> Tensor:
    """A number for each id, which does not depend on the order of the rows.

    A small whole number stands for itself, so that a table's ids agree with an array's rows.
    """
    text = normal_form(ids)
    is_plain = text.str.fullmatch(_PLAIN).to_numpy(copy=True)
    keys = torch.empty(len(text), dtype=torch.int64)
    keys[is_plain] = torch.tensor(text[is_plain].astype("int64").to_numpy())
    keys[~is_plain] = hashed(text[~is_plain]) & (2**62 - 1) | 2**62
    return keys


def are_counters(ids: Any) -> bool:
    """Whether they count up, as 0, 1, 2 or user_1, user_2 do, which another graph's may do too."""
    digits = normal_form(ids).str.extract(r"^\D*(\d{1,18})$")[0].dropna().astype("int64")
    return 2 * len(digits) > len(ids) and digits.max() - digits.min() < 10 * len(ids)
