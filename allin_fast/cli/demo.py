"""The `demo` command."""

from dataclasses import dataclass, field

from ..training.settings import Settings, TrainOptions
from .command import parse, running
from .train import given, train


@dataclass(frozen=True)
class _Flags:
    """Train ALL-IN on a built-in synthetic graph. Nothing is downloaded."""

    run: TrainOptions = field(default_factory=TrainOptions)
    settings: Settings = field(default_factory=Settings)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("demo", _Flags(), arguments)
        from ..data.synthetic import planted_graph

        train(planted_graph, flags.run, given(flags.settings, arguments))
