"""The `transfer` command."""

from dataclasses import dataclass, field
from functools import partial

from ..adaptation.settings import TransferSettings
from ..data.source import Source
from ..pipeline.options import RunOptions
from .command import parse, running, show


@dataclass(frozen=True)
class _Flags:
    """Fit heads on a frozen, pre-trained encoder, for labels on nodes, graphs or links."""

    source: Source = field(default_factory=Source)
    settings: TransferSettings = field(default_factory=TransferSettings)
    run: RunOptions = field(default_factory=RunOptions)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("transfer", _Flags(), arguments)
        from ..adaptation.method import Adaptation
        from ..pipeline.run import run

        source, settings, options = flags.source, flags.settings, flags.run
        method = Adaptation(settings, options, is_own=source.dataset is None)
        read = partial(source.read, not options.no_features, settings.task)
        show(run(method, read, options, source.files))
