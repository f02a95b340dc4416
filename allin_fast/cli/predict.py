"""The `predict` command."""

from dataclasses import dataclass, field
from pathlib import Path

from ..data.source import Source
from ..errors import InputError
from ..pipeline.options import Options
from .command import parse, running


@dataclass(frozen=True)
class _Flags:
    """Apply a saved model, with its saved settings, to new graphs or to a graph that has grown."""

    model: Path | None = None
    """The --out folder of `transfer` or `train`. One from `Served.save` takes only new rows."""
    ids: tuple[str, ...] = ()
    """The nodes or graphs to write rows for. Otherwise all."""
    allow_new_graph: bool = False
    """Let a model of nodes predict on a graph that lacks most of the nodes it was fitted on."""
    top_k: int | None = None
    """With a model of links: write each node's so many most likely links."""
    sources: Path | None = None
    """A file with a column of ids: the only nodes that --top-k is for."""
    new_only: bool = False
    """With --top-k: only pairs that have no edge yet, even where links repeat."""
    source: Source = field(default_factory=Source)
    run: Options = field(default_factory=Options)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("predict", _Flags(), arguments)
        flags.source.notice_unused_root()
        if flags.model is None:
            raise InputError("pass --model DIR, the --out folder of `transfer` or `train`")
        if flags.top_k is None and (flags.sources is not None or flags.new_only):
            raise InputError(f"--{'new-only' if flags.new_only else 'sources'} needs --top-k")
        if flags.top_k is not None and flags.source.pairs is not None:
            raise InputError("pass --top-k to find pairs, or --pairs to score your own, not both")
        if flags.top_k is not None and flags.ids:
            raise InputError("--ids cannot be used with --top-k, for which there is --sources")
        from ..api.predict_command import Request, run_predict

        lists = flags.top_k, flags.sources, flags.new_only
        request = Request(flags.allow_new_graph, *lists, flags.ids or None)
        run_predict(flags.model, flags.source, flags.run, request)
