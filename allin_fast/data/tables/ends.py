"""What the two columns of an edge's ends mean: whether they have a header, and one set of ids."""

import logging
import re

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...errors import InputError
from .edge_lists import is_number


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Words in headers: the two ends, roles that any node can have, and things that people choose among.
_DIRECTIONS = _set("source target src dst dest destination origin orig from to parent")
_ROLES = _DIRECTIONS | _set(
    "sender receiver recipient follower followee followed following follows friend neighbour "
    "neighbor caller callee citing cited cites payer payee buyer seller child head tail start end "
    "left right winner loser home away first second rater ratee trustor trustee manager employee "
    "subject object in out"
)
_ITEMS = _set(
    "item product movie film song track artist album book isbn asin sku article video game app ad "
    "merchant store shop business restaurant hotel venue place page post course tag question job "
    "recipe anime news"
)
_FILLERS = _set("id ids no number name key index idx code node nodes vertex a b i j u v x y")
_COMMON = _ROLES | _ITEMS | _FILLERS | _set("user customer person member account author paper card")
_SAMPLED_EDGES = 2000
log = logging.getLogger(__name__)


def is_header(name: str, first: list[str], ids: list[pd.Series]) -> bool:
    """Whether the first row of two columns is their header, given the ids below it."""
    cells = [cell.strip() for cell in first]
    if all(map(is_number, cells)) or any(each.isin(cells).any() for each in ids):
        return False
    if len(ids) > 2 or not len(ids[0]):  # a table of nodes lacks them, or there is nothing else
        return True
    shapes = {_shape(each) for column in ids for each in column[:1000]}
    words = {word for cell in cells for word in _words(cell)}
    if not set(map(_shape, cells)) <= shapes:
        return True
    if any(map(str.isdigit, "".join(cells))):  # written as the other ids are, such as u17
        return False
    if words & _COMMON:
        return True
    counts = pd.concat(ids).value_counts()
    if ((ids[0].map(counts) == 1) & (ids[1].map(counts) == 1)).sum() > 1:  # other lone edges
        return False
    raise InputError(
        f"{name} begins with {cells}, which may be its header or an edge. If it is the header, "
        "name the columns with --source and --target. If not, add the line source,target."
    )


def are_two_sets(name: str, headers: list[str], ids: pd.Series, edges: np.ndarray) -> bool:
    """Whether an id that is both a source and a target names two nodes, as user 1 and item 1 do.

    `edges` are rows of `ids`. Raises if neither the headers nor the edges tell.
    """
    degrees = np.stack([np.bincount(end, minlength=len(ids)) for end in edges])
    if not (is_both := degrees.all(0)).any():
        return False
    first, second = map(_nouns, headers)
    if first & second:  # as in from_user and to_user
        return False
    is_plain = not (first and second) or bool((first | second) & _ROLES)
    if name_two_sets(headers):
        log.info("%s: %s name two sets of nodes (--no-bipartite overrides this).", name, headers)
        return True
    if not ids[is_both].str.fullmatch(r"\d{1,9}").all():  # only counters agree by chance
        return False
    # Two counters that stop at different numbers count different things.
    sizes = degrees.astype(bool).sum(1)
    is_uneven = is_both.sum() > 0.9 * sizes.min() > 10 and sizes.max() > 1.25 * sizes.min()
    if is_plain and not (is_uneven and _has_chance_loops(edges, degrees)):
        return False
    if _closes_cycles(edges, len(ids)) or _lacks_loops(edges, degrees):
        return False
    raise InputError(
        f"{name}: {is_both.sum()} ids occur in both {headers[0]!r} and {headers[1]!r}. Pass "
        "--bipartite if those are two sets of nodes, as user 1 and item 1 are, or --no-bipartite "
        "if they are one."
    )


def name_two_sets(headers: list[str]) -> bool:
    """As user_id and item_id do."""
    first, second = map(_nouns, headers)
    if not (first and second) or first & second or (first | second) & _DIRECTIONS:
        return False
    return bool(first & _ITEMS) != bool(second & _ITEMS)


def _nouns(header: str) -> set[str]:
    return {*_words(header)} - _FILLERS


def _words(header: str) -> list[str]:
    """Those of user_id, userId and userid are alike."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower())
    stems = (re.sub(r"(?<=\w{3})(id|name)$", "", word) for word in words)
    return [each[:-1] if each[:-1] in _ITEMS and each[-1] == "s" else each for each in stems]


def _shape(cell: str) -> str:
    """Ann Lee is "Aa Aa", and u17 is "a0"."""
    marks = (
        "0" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in cell
    )
    return re.sub(r"(.)\1+", r"\1", "".join(marks))


def _loops(edges: np.ndarray, degrees: np.ndarray) -> tuple[int, float]:
    """How many edges join an id to itself, and how many would if ids agreed only by chance."""
    return (edges[0] == edges[1]).sum(), degrees[0] @ degrees[1] / edges.shape[1]


def _has_chance_loops(edges: np.ndarray, degrees: np.ndarray) -> bool:
    found, expected = _loops(edges, degrees)
    return found >= 3 and expected / 3 < found < 3 * expected


def _lacks_loops(edges: np.ndarray, degrees: np.ndarray) -> bool:
    found, expected = _loops(edges, degrees)
    return not found and expected > 7


def _closes_cycles(edges: np.ndarray, count: int) -> bool:
    """Whether edges are returned, or close triangles, far more often than shuffled ones do."""

    def counts(source: np.ndarray, target: np.ndarray) -> np.ndarray:
        source, target = source[source != target], target[source != target]
        matrix = csr_array((np.ones(len(source), bool), (source, target)), (count, count))
        either, step = matrix + matrix.T, 1 + len(source) // _SAMPLED_EDGES
        common = either[source[::step]].multiply(either[target[::step]])
        return np.array([matrix.multiply(matrix.T).nnz, common.nnz])

    by_chance = counts(edges[0], np.random.RandomState(0).permutation(edges[1]))
    return bool((counts(*edges) > 1.5 * by_chance + 20).any())
