"""The file that lists the datasets of `pretrain`, one to a line."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..data.source import Source
from ..errors import InputError
from .command import parse

if TYPE_CHECKING:
    from ..data.dataset import Dataset


@dataclass(frozen=True)
class LabelledSource:
    """The data."""

    source: Source = field(default_factory=Source)
    task: Literal["classes", "multilabel", "regression"] | None = None
    """For your own labels. Otherwise it is guessed."""

    def reader(self, with_features: bool) -> Callable[[], "Dataset"]:
        return partial(self.source.read, with_features, self.task)


def read_list(path: Path, root: Path) -> list[tuple[str, LabelledSource | None]]:
    """Each line, and its data: None for `synthetic`. # begins a comment."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} must be saved as UTF-8") from error
    found = [
        _read_line(line.strip(), path, root) for line in lines if line.partition("#")[0].strip()
    ]
    if not found:
        raise InputError(f"{path} lists no sources")
    return found


def _read_line(line: str, path: Path, root: Path) -> tuple[str, LabelledSource | None]:
    """A dataset's name, an .npz file, or the flags of `train`. Files are relative to the list."""
    if line.startswith("--"):
        words = shlex.shlex(line, posix=True)
        words.whitespace_split, words.escape = True, ""  # Windows has backslashes in its paths
        try:
            given = parse(f"pretrain ({path.name})", LabelledSource(Source(root=root)), list(words))
        except ValueError as error:
            raise InputError(f"{path}: {line!r}: {error}") from error
    elif (line := line.partition("#")[0].strip()).lower() == "synthetic":
        return line, None
    else:
        is_file = line.lower().endswith(".npz")
        given = LabelledSource(Source(graph=Path(line)) if is_file else Source(line, root))
    source = given.source
    graph, edges = (
        file and path.parent / file.expanduser() for file in (source.graph, source.edges)
    )
    nodes = tuple(path.parent / file.expanduser() for file in source.nodes)
    return line, replace(given, source=replace(source, graph=graph, edges=edges, nodes=nodes))
