"""The `transfer` command."""

from dataclasses import dataclass, field

from ..adaptation.settings import TransferSettings
from ..data.source import Source
from ..pipeline.options import RunOptions
from .command import parse, running


@dataclass(frozen=True)
class _Flags:
    """Fit heads on a frozen, pre-trained encoder, for labels on nodes, graphs or links."""

    source: Source = field(default_factory=Source)
    settings: TransferSettings = field(default_factory=TransferSettings)
    run: RunOptions = field(default_factory=RunOptions)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("transfer", _Flags(), arguments)
        from ..adaptation.runs import run_transfer

        run_transfer(flags.source, flags.settings, flags.run)
