"""Columns of text and of keywords."""

import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import slow

from allin_fast import Tables, Transfer
from allin_fast.data.tables import terms
from allin_fast.data.tables.reading import read_tables
from allin_fast.errors import InputError

Y = np.arange(150) % 3


def cells(first_letter, length, separator):
    """Words of two letters. Each class favours its own."""
    random = np.random.RandomState(0)
    words = np.array([chr(first_letter + i % 20) + chr(first_letter + i // 20) for i in range(60)])
    is_own = random.rand(150, length) < 0.7
    drawn = np.where(
        is_own,
        20 * Y[:, None] + random.randint(20, size=is_own.shape),
        random.randint(60, size=is_own.shape),
    )
    return [separator.join(row) if separator is not None else list(row) for row in words[drawn]]


COLUMNS = {
    "words": cells(ord("a"), 12, " "),
    "Hindi": cells(0x915, 12, "ि "),
    "Chinese": cells(0x4E00, 12, ""),
    "titles": cells(0x430, 5, " "),
    "keywords": cells(ord("a"), 8, "|"),
    "lists": cells(ord("a"), 8, None),
}


def nodes_with(column):
    return pd.DataFrame({"id": range(150), "about": column, "label": Y})


@pytest.mark.parametrize("name", [n if n in ("words", "keywords") else slow(n) for n in COLUMNS])
def test_text_is_learned_from_and_stored(command, tmp_path, name):
    nodes_with(COLUMNS[name]).to_parquet(tmp_path / "nodes.parquet")
    metrics, table = command("transfer", "--nodes @nodes.parquet --label label --encoder none")
    assert metrics["test"] > 0.8
    nodes_with(COLUMNS[name])[::-1].to_parquet(tmp_path / "nodes.parquet")
    later = command("predict", "--model @transfer --nodes @nodes.parquet")
    np.testing.assert_allclose(later.probability_0[::-1], table.probability_0, atol=1e-4)


@pytest.mark.parametrize(
    ("column", "options", "kinds"),
    [
        ([f"user{i}@example.org" for i in range(150)], {}, []),
        ([f"{i * 7919:08x}-ab" for i in range(150)], {}, []),
        ([f"+1 (555) 010-{i:04}" for i in range(150)], {}, []),
        ([f"user{i}@example.org" for i in range(150)], {"text": "about"}, ["text"]),
        (COLUMNS["words"], {"ignore": "about"}, []),
        (COLUMNS["words"][:2] * 75, {}, ["category"]),
        (COLUMNS["keywords"][:2] * 75, {}, ["keywords"]),
    ],
)
def test_the_guess_and_its_overruling(column, options, kinds):
    dataset = read_tables(Tables(nodes=nodes_with(column), label="label", **options), True, None)
    assert [each.kind for each in dataset.graph.schema.node_columns] == kinds


def test_a_text_model_is_used_and_remembered(monkeypatch, tmp_path):
    names, nodes = [], nodes_with(COLUMNS["words"])
    vector_of = dict(zip(nodes.about, np.eye(5)[Y] + 0.1 * np.random.rand(150, 5), strict=True))

    def load(name):
        names.append(name)
        return SimpleNamespace(encode=lambda cells, **_: np.stack([vector_of[c] for c in cells]))

    monkeypatch.setattr(terms, "_model", terms._model.__wrapped__)
    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=load)
    )
    tables = Tables(nodes=nodes, label="label", text_model="mine")
    Transfer("none").fit(tables).save(tmp_path)
    names.clear()
    assert (Transfer.load(tmp_path).predict(Tables(nodes=nodes)).astype(int) == Y).all()
    assert names == ["mine"]
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match="needs the extra"):
        Transfer("none").fit(tables)
    with pytest.raises(InputError, match="no column of text"):
        Transfer("none").fit(Tables(nodes=nodes_with(Y * 2), label="label", text_model="mine"))
