"""The `pretrain` command."""

from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InputError
from ..nn.config import EncoderConfig
from ..pipeline.options import ResumableOptions
from .command import parse, running


@dataclass(frozen=True)
class _Flags:
    """Train one encoder on many datasets at once. The defaults give the shipped encoder."""

    sources: Path | None = None
    """A text file with a dataset's name, an .npz file or `synthetic` on each line."""
    root: Path = Path("dataset")
    """Where datasets are kept. A missing one is downloaded."""
    steps: int = 1500
    """Each step takes the next source."""
    lr: float | None = None
    """Adam's learning rate: 0.01 for the shared architecture, and 0.001 for the paper's."""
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

        recipe = {"steps": flags.steps, "redraw_every": flags.redraw_every, "lr": lr}
        run_pretrain(flags.sources, flags.root, flags.config, recipe, flags.run)
