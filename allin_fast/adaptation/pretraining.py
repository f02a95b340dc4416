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
from ..data.splits import splits_of_run
from ..data.synthetic import varied_graph
from ..errors import InputError, as_input_error
from ..nn import pretrained
from ..nn.config import EncoderConfig
from ..nn.model import build_encoder
from ..pipeline import output
from ..pipeline.checkpoint import Checkpoint, digests
from ..pipeline.hardware import Hardware
from ..pipeline.options import ResumableOptions
from ..pipeline.start import started
from .episodes import Labelled, train_encoder
from .features.extractor import FOR_EMBEDDINGS, FeatureExtractor

log = logging.getLogger(__name__)
Reader = Callable[[], Dataset] | None  # None stands for synthetic graphs, new for each seed


def run_pretrain(
    listed: list[tuple[str, Reader]],
    config: EncoderConfig,
    recipe: dict[str, Any],
    options: ResumableOptions,
    files: list[Path],
) -> None:
    """`listed` names each source, which read `files`. `recipe` has steps, redraw_every and lr."""
    with started(options) as ranks:
        hardware = Hardware.of(options.device, options.backend)
        with as_input_error():
            encoder = build_encoder(config, seed=options.seed).to(hardware.device)
        encoder.backend = hardware.requested
        preprocessor = options.preprocessor()
        folder = ranks.broadcast_result(lambda: output.make_folder(options.out, "encoder"))
        with ranks.local_main_first():
            sources = [open_source(read, preprocessor, hardware.host_backend) for _, read in listed]

        names, as_read = [name for name, _ in listed], dict[str, str]()
        for name, draw in zip(names, sources, strict=True):
            as_read |= {f"{part} of {name}": value for part, value in digests(draw(0)[0]).items()}
        made_with = {"sources": names} | recipe
        settings = asdict(options) | asdict(config) | made_with
        checkpoint = Checkpoint(folder, options, settings, as_read, ranks)
        torch.manual_seed(options.seed)
        with checkpoint.guarding():
            train_encoder(encoder, sources, **recipe, checkpoint=checkpoint, ranks=ranks)
        if ranks.is_main:
            content = pretrained.serialise(encoder, made_with)
            output.write(folder, {output.ENCODER: content}, [*files, checkpoint.path])


def open_source(
    read: Reader, preprocessor: Preprocessor, backend: str
) -> Callable[[int], Labelled]:
    """What gives the data for a seed."""

    def labelled(dataset: Dataset) -> Labelled:
        if dataset.pairs is not None:
            raise InputError(f"{dataset.name} has no labels on nodes or graphs to pre-train on")
        rows = splits_of_run(dataset, 0, 0, 0)[0].train
        extractor = FeatureExtractor(None, 0, False, FOR_EMBEDDINGS, backend=backend)
        with torch.no_grad():
            scaled = extractor.for_encoder(copy.deepcopy(preprocessor)(dataset.graph))
        return Dataset(scaled, dataset.labels), rows

    if read is None:
        return lambda seed: labelled(varied_graph(seed))
    dataset = read()
    fixed = labelled(dataset)
    log.info("%s: %d labelled %ss", dataset.name, len(fixed[1]), dataset.level)
    return lambda _: fixed
