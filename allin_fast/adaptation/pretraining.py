"""One encoder from a list of sources."""

import copy
import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from ..data.dataset import Dataset
from ..data.preprocessing import Preprocessor
from ..data.readers.catalogue import read_dataset
from ..data.readers.npz import read_npz
from ..data.splits import splits_of_run
from ..data.synthetic import varied_graph
from ..distributed.launch import launched
from ..errors import InputError, as_input_error
from ..nn import pretrained
from ..nn.config import EncoderConfig
from ..pipeline import output
from ..pipeline.checkpoint import Checkpoint, digests
from ..pipeline.options import ResumableOptions
from .episodes import Labelled, train_encoder
from .features.extractor import FeatureExtractor

log = logging.getLogger(__name__)


def run_pretrain(
    listing: Path | None,
    root: Path,
    config: EncoderConfig,
    recipe: dict[str, Any],
    options: ResumableOptions,
) -> None:
    """`recipe` holds `steps`, `redraw_every` and `lr`."""
    with launched(options.device) as ranks:
        device, backend, _ = options.hardware()
        ranks.broadcast_result(lambda: output.refuse_earlier_run(options))
        with as_input_error():
            encoder = pretrained.build(config, options.seed).to(device)
        encoder.backend = backend
        path = (listing or pretrained.SHIPPED / "v1" / "sources.txt").expanduser()
        names, preprocessor = (
            read_names(path),
            Preprocessor(options.directed, not options.no_features),
        )
        folder = ranks.broadcast_result(lambda: output.make_folder(options.out, "encoder"))
        with ranks.local_main_first():
            sources = [
                open_source(name, path.parent, root.expanduser(), preprocessor) for name in names
            ]

        as_read: dict[str, str] = {}
        for name, draw in zip(names, sources, strict=True):
            as_read |= {f"{part} of {name}": value for part, value in digests(draw(0)[0]).items()}
        made_with = {"sources": names} | recipe
        settings = asdict(options) | asdict(config) | made_with
        checkpoint = Checkpoint(folder, options, settings, as_read, ranks)
        torch.manual_seed(options.seed)
        with checkpoint.guarding():
            train_encoder(encoder, sources, **recipe, checkpoint=checkpoint, ranks=ranks)
        if ranks.is_main:
            output.write(folder, {output.ENCODER: pretrained.serialise(encoder, made_with)})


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


def open_source(
    name: str, folder: Path, root: Path, preprocessor: Preprocessor
) -> Callable[[int], Labelled]:
    """A dataset's name, an .npz file relative to `folder`, or "synthetic", new for each seed."""

    def labelled(dataset: Dataset) -> Labelled:
        if dataset.level == "link":
            raise InputError(f"{name} has no labels on nodes or graphs to pre-train on")
        rows = splits_of_run(dataset, 0, 0, 0)[0].train
        with torch.no_grad():
            return FeatureExtractor(None, 0, False).for_encoder(
                copy.deepcopy(preprocessor)(dataset)
            ), rows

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
