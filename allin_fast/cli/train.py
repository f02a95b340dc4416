"""The `train` command."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
            given(flags.settings, arguments),
            flags.data.source.files,
        )


def given(settings: Settings, arguments: list[str] | None) -> dict[str, Any]:
    """Those that the command line names. The parser fills in the rest as the paper has them."""
    words = sys.argv[1:] if arguments is None else arguments
    flags = (word[2:].partition("=")[0].replace("-", "_") for word in words if word[:2] == "--")
    names = {flag.removeprefix("no_") for flag in flags}
    return {name: value for name, value in vars(settings).items() if name in names}


def train(
    read: Callable[[], "Dataset"],
    options: TrainOptions,
    settings: dict[str, Any],
    sources: Sequence[Path] = (),
) -> None:
    from ..api.runs import run_method
    from ..training.method import Training

    show(run_method(Training(options, settings, is_own=bool(sources)), read, options, sources))
