"""The `train` command."""

from dataclasses import dataclass, field
from typing import Literal

from ..data.source import Source
from ..training.settings import Settings, TrainOptions
from .command import parse, running


@dataclass(frozen=True)
class _Flags:
    """Train ALL-IN on a public dataset or on your own graph."""

    source: Source = field(default_factory=Source)
    run: TrainOptions = field(default_factory=TrainOptions)
    settings: Settings = field(default_factory=Settings)
    task: Literal["classes", "multilabel", "regression"] | None = None
    """For your own labels. Otherwise it is guessed."""


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("train", _Flags(), arguments)
        from ..training.experiment import run_experiment

        run_experiment(
            lambda: flags.source.read(not flags.run.no_features, flags.task),
            flags.run,
            lambda recipe: parse("train", _Flags(settings=recipe), arguments).settings,
        )
