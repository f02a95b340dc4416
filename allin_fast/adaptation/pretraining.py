"""One encoder from a list of sources."""

import copy
import logging
from collections.abc import Callable
from pathlib import Path

import torch

from ..data.catalogue import read_dataset
from ..data.dataset import Dataset
from ..data.features import Inputs
from ..data.npz import read_npz
from ..data.splits import splits_of_run
from ..data.synthetic import varied_graph
from ..errors import InputError
from .episodes import Labelled
from .viewer import Viewer

log = logging.getLogger(__name__)


def read_names(path: Path) -> list[str]:
    """One source a line; # begins a comment."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} must be saved as UTF-8") from error
    names = [name for line in lines if (name := line.partition("#")[0].strip())]
    if not names:
        raise InputError(f"{path} lists no sources")
    return names


def open_source(name: str, folder: Path, root: Path, inputs: Inputs) -> Callable[[int], Labelled]:
    """A dataset's name, an .npz file relative to `folder`, or "synthetic", new for each seed."""

    def labelled(dataset: Dataset) -> Labelled:
        if dataset.level == "link":
            raise InputError(f"{name} has no labels on nodes or graphs to pre-train on")
        rows = splits_of_run(dataset, 0, 0, 0)[0].train
        with torch.no_grad():
            return Viewer(None, 0, False).for_encoder(copy.deepcopy(inputs)(dataset)), rows

    if name.lower() == "synthetic":
        return lambda seed: labelled(varied_graph(seed))
    is_file = name.lower().endswith(".npz")
    dataset = (
        read_npz(folder / Path(name).expanduser(), True)
        if is_file
        else read_dataset(name, root, True)
    )
    fixed = labelled(dataset)
    log.info("%s: %d labelled %ss", dataset.name, len(fixed[1]), dataset.level)
    return lambda _: fixed
