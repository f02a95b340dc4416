"""The `pretrain` command."""

from dataclasses import dataclass, field
from pathlib import Path

from ..data.source import Source
from ..errors import InputError
from ..nn.config import EncoderConfig
from ..pipeline.options import ResumableOptions
from .command import parse, running
from .source_list import LabelledSource, read_list


@dataclass(frozen=True)
class _Flags:
    """Train one encoder on many datasets at once. The defaults give the shipped encoder."""

    sources: Path | None = None
    """A text file with a dataset's name, an .npz file, `synthetic` or data flags on each line."""
    data: LabelledSource = field(default_factory=LabelledSource)
    steps: int = 1500
    """Each step takes the next source."""
    lr: float | None = None
    """Adam's learning rate: 0.01 for the channel-shared encoder, and 0.001 for the paper's."""
    redraw_every: int = 100
    """Steps between draws of the projection."""
    config: EncoderConfig = field(default_factory=EncoderConfig)
    run: ResumableOptions = field(default_factory=ResumableOptions)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("pretrain", _Flags(), arguments)
        lr = flags.lr
        lr = {"shared": 0.01, "paper": 0.001}[flags.config.architecture] if lr is None else lr
        if min(flags.steps, flags.redraw_every) < 1 or not 0 < lr < float("inf"):
            raise InputError("--steps, --redraw-every and --lr must be above 0")
        from ..adaptation.pretraining import run_pretrain
        from ..nn.pretrained import SHIPPED

        root, listing = flags.data.source.root, flags.sources
        listed: list[tuple[str, LabelledSource | None]] = []
        if flags.data != LabelledSource(Source(root=root)):
            source = flags.data.source
            listed.append(
                (source.dataset or " ".join(path.name for path in source.files), flags.data)
            )
        if listing is not None or not listed:
            listed += read_list((listing or SHIPPED / "v1" / "sources.txt").expanduser(), root)
        with_features = not flags.run.no_features
        sources = [(name, each.reader(with_features) if each else None) for name, each in listed]
        files = [path for _, each in listed if each for path in each.source.files]
        recipe = {"steps": flags.steps, "redraw_every": flags.redraw_every, "lr": lr}
        run_pretrain(sources, flags.config, recipe, flags.run, files)
