"""Public datasets by name."""

from difflib import get_close_matches
from pathlib import Path

from ...errors import InputError
from ..dataset import Dataset
from . import ogb, pyg


def read_dataset(name: str, root: Path, with_features: bool) -> Dataset:
    """`name` is in any letter case. Any TU set that is already under `root` is known too."""
    local = [file.parents[1].name for file in root.glob("*/raw/*_graph_indicator.txt")]
    known = {_key(each): each for each in (*local, *ogb.catalogue(), *pyg.SOURCES)}
    if _key(name) not in known:
        nearest = get_close_matches(_key(name), known, n=1, cutoff=0)[0]
        raise InputError(f"unknown dataset {name!r}. Did you mean {known[nearest]!r}?")
    name = known[_key(name)]
    return (ogb.read_ogb if name in ogb.catalogue() else pyg.read_pyg)(name, root, with_features)


def _key(name: str) -> str:
    return name.lower().replace("_", "-")
