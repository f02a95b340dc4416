"""The `pretrain` command."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from .command import parse, running
from .errors import InputError, as_input_error
from .nn.design import Design
from .training.options import ResumableOptions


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
    design: Design = field(default_factory=Design)
    run: ResumableOptions = field(default_factory=ResumableOptions)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("pretrain", _Flags(), arguments)
        run, lr = flags.run, flags.lr
        lr = {"shared": 0.01, "paper": 0.001}[flags.design.architecture] if lr is None else lr
        if min(flags.steps, flags.redraw_every) < 1 or not 0 < lr < float("inf"):
            raise InputError("--steps, --redraw-every and --lr must be above 0")
        import torch

        from .adaptation.episodes import train_encoder
        from .adaptation.pretraining import open_source, read_names
        from .data.features import Inputs
        from .nn import pretrained
        from .training import output
        from .training.checkpoint import Checkpoint, digests

        device, backend, _ = run.hardware()
        output.refuse_earlier_run(run)
        with as_input_error():
            encoder = pretrained.build(flags.design, run.seed).to(device)
        encoder.backend = backend
        path = (flags.sources or pretrained.SHIPPED / "v1" / "sources.txt").expanduser()
        names, folder = read_names(path), output.make_folder(run.out, "encoder")
        places = path.parent, flags.root.expanduser()
        inputs = Inputs(run.directed, not run.no_features)
        sources = [open_source(name, *places, inputs) for name in names]

        recipe = {"sources": names, "steps": flags.steps, "redraw_every": flags.redraw_every}
        recipe["lr"] = lr
        as_read: dict[str, str] = {}
        for name, draw in zip(names, sources, strict=True):
            as_read |= {f"{part} of {name}": value for part, value in digests(draw(0)[0]).items()}
        checkpoint = Checkpoint(folder, run, asdict(run) | asdict(flags.design) | recipe, as_read)
        torch.manual_seed(run.seed)
        with checkpoint.guarding():
            train_encoder(encoder, sources, flags.steps, lr, flags.redraw_every, checkpoint)
        output.write(folder, {output.ENCODER: pretrained.serialise(encoder, recipe)})


if __name__ == "__main__":
    main()
