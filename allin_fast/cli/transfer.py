"""The `transfer` command."""

from dataclasses import dataclass, field
from functools import partial

from ..adaptation.settings import TransferSettings
from ..data.source import Source
from ..pipeline.options import RunOptions
from .command import parse, running, show


@dataclass(frozen=True)
class _Flags:
    """Fit heads, for nodes or graphs; or trees, for links, edge labels and databases."""

    source: Source = field(default_factory=Source)
    settings: TransferSettings = field(default_factory=TransferSettings)
    run: RunOptions = field(default_factory=RunOptions)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("transfer", _Flags(), arguments)
        flags.source.notice_unused_root()
        from ..api.methods import transfer_method
        from ..api.runs import run_method

        source, settings, options = flags.source, flags.settings, flags.run
        method = transfer_method(settings, options, source.dataset is None, source.level)
        read = partial(source.read, not options.no_features, settings.task)
        show(run_method(method, read, options, source.files))
