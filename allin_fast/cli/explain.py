"""The `explain` command."""

from dataclasses import dataclass, field
from pathlib import Path

from ..data.source import Source
from ..errors import InputError
from ..pipeline.options import Options
from .command import parse, running


@dataclass(frozen=True)
class _Flags:
    """Say why a saved model of nodes predicts what it does: columns, words and neighbours."""

    model: Path | None = None
    """The --out folder of `transfer` or `train`."""
    ids: tuple[str, ...] = ()
    """The nodes to explain. Otherwise a sample of 100, which shows the model as a whole."""
    top_k: int = 5
    """How many columns, words and neighbours to name for each node."""
    output: int = 0
    """Which label to explain, from 0, if each node has several."""
    allow_new_graph: bool = False
    """Accept a graph that lacks most of the nodes that the model was fitted on."""
    source: Source = field(default_factory=Source)
    run: Options = field(default_factory=Options)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("explain", _Flags(), arguments)
        if flags.model is None:
            raise InputError("pass --model DIR, the --out folder of `transfer` or `train`")
        from ..api.explaining import run_explain

        how = flags.ids or None, flags.top_k, flags.output, flags.allow_new_graph
        if found := run_explain(flags.model, flags.source, flags.run, *how):
            print(found)
