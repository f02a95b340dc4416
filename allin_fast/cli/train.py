"""The `train` command."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from ..training.settings import Settings, TrainOptions
from .command import parse, running, show
from .source_list import LabelledSource

if TYPE_CHECKING:
    from ..data.dataset import Dataset


@dataclass(frozen=True)
class _Flags:
    """Train ALL-IN on a public dataset or on your own graph."""

    data: LabelledSource = field(default_factory=LabelledSource)
    run: TrainOptions = field(default_factory=TrainOptions)
    settings: Settings = field(default_factory=Settings)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("train", _Flags(), arguments)
        flags.data.source.notice_unused_root()
        if flags.data.source.level == "edge":
            raise InputError("--edge-label is for `allin-fast transfer`")
        train(
            flags.data.reader(not flags.run.no_features),
            flags.run,
            lambda recipe: parse("train", _Flags(settings=recipe), arguments).settings,
            flags.data.source.files,
        )


def train(
    read: Callable[[], "Dataset"],
    options: TrainOptions,
    with_flags: Callable[[Settings], Settings],
    sources: Sequence[Path] = (),
) -> None:
    from ..api.runs import run_method
    from ..training.method import Training

    show(run_method(Training(options, with_flags, is_own=bool(sources)), read, options, sources))
