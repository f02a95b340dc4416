"""The `embed` command."""

from dataclasses import dataclass, field
from pathlib import Path

from ..data.source import Source
from ..errors import InputError
from ..pipeline.options import InputOptions
from .command import parse, running


@dataclass(frozen=True)
class _Flags:
    """Write the encoder's output for each node, or for each graph of a collection."""

    encoder: str = "v1"
    """The shipped encoder, a folder from `pretrain`, or random."""
    model: Path | None = None
    """A folder from `transfer` instead. Its settings put every dataset in one space."""
    source: Source = field(default_factory=Source)
    run: InputOptions = field(default_factory=InputOptions)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("embed", _Flags(), arguments)
        flags.source.notice_unused_root()
        run = flags.run
        given = flags.encoder, run.directed, run.no_features, run.no_graph, run.seed
        if flags.model is not None and given != ("v1", False, False, False, 0):
            raise InputError(
                "--model brings its own --encoder, --directed, --no-features, --no-graph and --seed"
            )
        if flags.source.pairs is not None:
            raise InputError("--pairs is for `predict`")
        from ..api.inference import run_embed

        run_embed(flags.encoder, flags.model, flags.source, run)
