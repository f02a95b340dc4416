"""The flags that commands share. Imports no torch, so that --help is quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import tyro

from ..errors import InputError

if TYPE_CHECKING:
    from ..data.preprocessing import Preprocessor


@dataclass(frozen=True)
class Options:
    """Hardware and output."""

    device: str | None = None
    """CUDA if there is one, else the CPU."""
    backend: Literal["auto", "triton", "cpu", "torch"] = "auto"
    """The kernels to use."""
    out: Path | None = None
    """The folder for the results. Otherwise a new one under runs/."""
    overwrite: bool = False
    """Replace an earlier run in --out."""


@dataclass(frozen=True)
class InputOptions(Options):
    """Inputs, hardware and output."""

    no_features: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Ignore the features of nodes and edges."""
    no_graph: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Ignore the edges."""
    directed: bool = False
    """Keep the edges as given. Otherwise: no loops, and one edge each way for each pair."""
    seed: int = 0
    """The seed of the first run."""

    def __post_init__(self) -> None:
        if not 0 <= self.seed <= 2**32 - getattr(self, "runs", 1):
            raise InputError("--seed must be at least 0, and every run's seed below 2**32")

    def preprocessor(self) -> "Preprocessor":
        from ..data.preprocessing import Preprocessor

        return Preprocessor(self.directed, not self.no_features, not self.no_graph)


@dataclass(frozen=True)
class ResumableOptions(InputOptions):
    """Inputs, hardware and output."""

    resume: bool = False
    """Go on from the checkpoint in --out."""
    checkpoint_every: float = 120
    """Seconds between checkpoints. The end of a run, Ctrl-C and SIGTERM also write one."""

    def __post_init__(self) -> None:
        if self.resume and (self.out is None or self.overwrite):
            raise InputError("--resume needs --out, and excludes --overwrite")
        super().__post_init__()


@dataclass(frozen=True)
class RunOptions(ResumableOptions):
    """Runs, hardware and output."""

    split: int | None = None
    """Which of the dataset's splits or folds to use. Otherwise run i takes split i."""
    runs: int = 1
    """The number of runs, with seeds from --seed onward."""
    metric: str | None = None
    """What to choose for, and to report: acc, f1, rocauc, ap, rmse, mae, mrr or hits@K."""
    no_baselines: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Skip the second fit, without the edges, which tells whether the graph helped."""

    def __post_init__(self) -> None:
        if self.runs < 1:
            raise InputError("--runs must be at least 1")
        super().__post_init__()
