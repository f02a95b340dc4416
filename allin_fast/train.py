"""The `train` command."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .command import parse, running
from .errors import InputError
from .training.settings import RunOptions, Settings

if TYPE_CHECKING:
    from .data.dataset import Dataset


@dataclass(frozen=True)
class _Flags:
    """Train ALL-IN on a public dataset or on your own graph."""

    dataset: str | None = None
    """A dataset of OGB or PyG, such as ogbn-arxiv, cora or ogbg-molhiv."""
    root: Path = Path("dataset")
    """Where datasets are kept. A missing one is downloaded."""
    graph: Path | None = None
    """An .npz file with edge_index, y, and optionally x, train_mask, val_mask and test_mask."""
    run: RunOptions = field(default_factory=RunOptions)
    settings: Settings = field(default_factory=Settings)

    def read(self) -> "Dataset":
        from .data.catalogue import read_dataset
        from .data.npz import read_npz

        if self.graph is not None:
            return read_npz(self.graph.expanduser(), self.run.features)
        return read_dataset(str(self.dataset), self.root.expanduser(), self.run.features)


def main(arguments: list[str] | None = None) -> None:
    with running():
        flags = parse("train", _Flags(), arguments)
        if (flags.dataset is None) == (flags.graph is None):
            raise InputError("pass one of --dataset NAME and --graph FILE.npz")
        from .training.experiment import run_experiment

        run_experiment(
            flags.read,
            flags.run,
            lambda recipe: parse("train", _Flags(settings=recipe), arguments).settings,
        )


if __name__ == "__main__":
    main()
