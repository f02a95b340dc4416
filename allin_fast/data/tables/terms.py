"""Text and keywords as a few dense columns, by TF-IDF and its leading components.

Terms are hashed, so the fitted state is a few tensors, and holds none of the user's words.
"""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import torch

from ...core.progress import progress
from ...core.storage import Tensors
from ...errors import InputError

_SAMPLED_ROWS, _MOST_TERMS, _BLOCK_ROWS = 20_000, 20_000, 10_000
# A column of text weighs as much as so many columns of numbers. Its components keep this power of
# their own spread. Both were chosen on validation data.
_WEIGHT, _SPREAD = 16.0, 0.5
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
_WORD = r"[^\s!-/:-@\[-`{-~\u00a1-\u00bf\u0964\u060c\u2010-\u205e]+"  # \w would cut at vowel signs
_ANALYSERS: dict[str, dict[str, Any]] = {
    "words": {"token_pattern": _WORD},
    "letters": {"analyzer": "char_wb", "ngram_range": (3, 5)},  # for names and titles
    "characters": {"analyzer": "char", "ngram_range": (1, 2)},  # for scripts without spaces
}


def form_of(cells: pd.Series) -> str:
    """What the terms of these filled cells are."""
    sample = cells.iloc[:1000]
    if len(re.findall(_UNSPACED, "".join(sample))) > 0.3 * sample.str.len().sum():
        return "characters"
    return "words" if sample.str.count(r"\s+").mean() >= 5 else "letters"


def fit_text(cells: pd.Series, form: str, width: int) -> Tensors | None:
    """From the filled cells. None if no term is in two of them."""
    from sklearn.utils.extmath import randomized_svd

    cells = cells.sort_values().iloc[:: 1 + len(cells) // _SAMPLED_ROWS]  # whatever the rows' order
    if form.startswith("model:"):
        vectors, state = _embedded(cells, form), {}
        basis = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)[2][:width].T
    else:
        counts = _counted(cells, form)
        rows_with = np.bincount(counts.indices)
        terms = np.sort((-rows_with).argsort(kind="stable")[:_MOST_TERMS])
        if not len(terms := terms[rows_with[terms] > 1]):
            return None
        state = {"terms": terms, "rarity": 1 + np.log((1 + len(cells)) / (1 + rows_with[terms]))}
        vectors = _weighted(counts, state)
        count = min(width, *vectors.shape)
        basis = randomized_svd(vectors.astype(np.float32), count, n_iter=3, random_state=0)[2].T
    projected = vectors @ basis
    deviation = projected.std(0)
    if not (is_kept := deviation > 1e-4).any():
        return None
    wanted = deviation[is_kept] ** _SPREAD
    gain = wanted * (min(_WEIGHT, len(wanted)) / (wanted @ wanted)) ** 0.5 / deviation[is_kept]
    state |= {
        "basis": (basis[:, is_kept] * gain).astype(np.float32),
        "mean": projected.mean(0)[is_kept] * gain,
    }
    return {name: torch.from_numpy(np.ascontiguousarray(value)) for name, value in state.items()}


def encode_text(cells: pd.Series, form: str, fitted: Tensors, out: np.ndarray) -> None:
    """Writes the rows that `cells` is indexed by."""
    state = {name: value.numpy() for name, value in fitted.items()}
    for start in progress(range(0, len(cells), _BLOCK_ROWS), "encoding text", "block"):
        block = cells.iloc[start : start + _BLOCK_ROWS]
        is_model = form.startswith("model:")
        vectors = _embedded(block, form) if is_model else _weighted(_counted(block, form), state)
        out[block.index] = vectors @ state["basis"] - state["mean"]


def word_vectors(cell: str, form: str, fitted: Tensors) -> tuple[list[str], np.ndarray]:
    """A cell's words, and what each adds to its encoding. Words share the terms that they share."""
    if form == "keywords":
        words = [word for each in cell.casefold().split("|") if (word := each.strip())]
    elif form == "characters":
        words = [cell[i : i + 2].lower() for i in range(max(1, len(cell) - 1))]
    else:
        words = re.findall(_WORD if form == "words" else r"\S+", cell.lower())
    words, state = list(dict.fromkeys(words)), {n: value.numpy() for n, value in fitted.items()}
    counts = _counted([cell, *words], form)
    whole, parts = _weighted(counts[:1], state), counts[1:][:, state["terms"]]
    shares = parts[:, whole.indices].toarray()
    shares *= whole.data / shares.sum(0).clip(min=1)
    return words, shares @ state["basis"][whole.indices]


def _counted(cells: pd.Series | list[str], form: str) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    analyser = {"analyzer": _keywords} if form == "keywords" else _ANALYSERS[form]
    return HashingVectorizer(norm=None, alternate_sign=False, **analyser).transform(cells)


def _keywords(cell: str) -> list[str]:
    """Each whole, and its words too: rare phrases share common words."""
    wholes = [whole for each in cell.casefold().split("|") if (whole := each.strip())]
    return wholes + [word for whole in wholes if " " in whole for word in whole.split()]


def _weighted(counts: Any, state: dict[str, np.ndarray]) -> Any:
    from sklearn.preprocessing import normalize

    counts = counts[:, state["terms"]]
    counts.data = (1 + np.log(counts.data)) * state["rarity"][counts.indices]
    return normalize(counts)


def _embedded(cells: pd.Series, form: str) -> np.ndarray:
    return _model(form.removeprefix("model:")).encode(list(cells), normalize_embeddings=True)


@lru_cache(maxsize=1)
def _model(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InputError('--text-model needs the extra "text": pip install ".[text]"') from error
    try:
        return SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise InputError(f"--text-model {name} cannot be loaded: {error}") from error
