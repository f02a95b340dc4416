"""Using an encoder or a saved model on data without labels."""

import logging
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..adaptation.features.extractor import FeatureExtractor
from ..adaptation.fitting import open_encoder
from ..adaptation.memory import streaming
from ..adaptation.model import TransferModel
from ..core.storage import unpack
from ..data.dataset import Dataset
from ..data.preprocessing import Preprocessor
from ..data.source import Source
from ..distributed.ranks import ALONE, Ranks
from ..errors import InputError
from ..nn.encoder import Encoder
from ..pipeline import output
from ..pipeline.hardware import Hardware
from ..pipeline.method import Model
from ..pipeline.options import InputOptions, Options
from ..pipeline.prediction_files import prediction_files
from ..pipeline.start import read_together, started
from ..training.model import TrainedModel

log = logging.getLogger(__name__)


def run_predict(saved: Path, source: Source, allow_new_graph: bool, options: Options) -> None:
    with started(options) as launch:
        model = open_model(saved).to(Hardware.of(options.device, options.backend))
        dataset = _read(source, model.preprocessor, options, launch)
        dataset = for_level(dataset, model.level)
        if ranks := launch.for_work(model.level == "node"):
            folder = ranks.broadcast_result(lambda: output.make_folder(options.out, dataset.name))
            log.info("Predicting")
            predictions = model.predict(dataset, allow_new_graph, ranks).checked(dataset)
            if ranks.is_main:
                output.write(
                    folder,
                    prediction_files(
                        predictions.table(), dataset, model.preprocessor.labelled_kinds
                    ),
                    _inputs(source, saved),
                )


def run_embed(encoder: str, saved: Path | None, source: Source, options: InputOptions) -> None:
    with started(options) as launch:
        hardware, seed = Hardware.of(options.device, options.backend), options.seed
        if saved is None:
            preprocessor, level = options.preprocessor(), None
            extractor = untrained_extractor(encoder, seed, options.directed, hardware)
        else:
            stored = unpack(saved.expanduser() / output.MODEL, "transfer")
            model = TransferModel.restore(*stored).to(hardware)
            preprocessor, extractor, level = model.preprocessor, model.extractor, model.level
        dataset = _read(source, preprocessor, options, launch)
        dataset = for_embedding(dataset, level)
        if ranks := launch.for_work(dataset.level == "node"):
            folder = ranks.broadcast_result(lambda: output.make_folder(options.out, dataset.name))
            log.info("Encoding")
            vectors = embeddings(dataset, preprocessor, extractor, ranks).numpy()
            if ranks.is_main:
                ids = np.array(dataset.row_ids.tolist())
                write = partial(np.savez, format=output.FORMAT, id=ids, embedding=vectors)
                output.write(
                    folder, {output.EMBEDDINGS: write}, _inputs(source, saved or Path(encoder))
                )


def _inputs(source: Source, folder: Path) -> list[Path]:
    """What --overwrite must spare: the data, the model or encoder, and what describes that."""
    names = output.MODEL, output.ENCODER, output.METRICS, output.REPORT, output.CHECKPOINT
    return [*source.files, *(folder / name for name in names)]


def _read(source: Source, preprocessor: Preprocessor, options: Options, ranks: Ranks) -> Dataset:
    read = partial(source.read, preprocessor.with_features, "none", preprocessor.schema)
    return read_together(read, options, ranks)


def open_model(folder: Path) -> Model:
    header, tensors = unpack(folder.expanduser() / output.MODEL, "transfer", "train")
    return (TransferModel if header["kind"] == "transfer" else TrainedModel).restore(
        header, tensors
    )


def for_level(dataset: Dataset, level: str) -> Dataset:
    """The dataset, with the rows that a model of this level predicts."""
    if level == "graph":
        ptr = torch.tensor([0, dataset.num_nodes]) if dataset.ptr is None else dataset.ptr
        return dataset.unlabelled(ptr=ptr, pairs=None)
    if dataset.ptr is not None:
        raise InputError(f"{dataset.name} has many graphs, but the model is for {level}s of one")
    if level == "link" and dataset.pairs is None:
        raise InputError(f"{dataset.name} needs the pairs to score: edge_label_index, or --pairs")
    return dataset.unlabelled(pairs=dataset.pairs if level == "link" else None)


def for_embedding(dataset: Dataset, level: str | None) -> Dataset:
    """Embeddings are of nodes or of graphs, never of pairs."""
    if level == "graph":
        return for_level(dataset, level)
    return dataset if dataset.pairs is None else dataset.unlabelled(pairs=None)


def untrained_extractor(
    encoder: str | PathLike[str] | Encoder, seed: int, directed: bool, hardware: Hardware
) -> FeatureExtractor:
    opened = open_encoder(encoder, seed, hardware)
    return FeatureExtractor(opened, seed, directed, backend=hardware.host_backend)


@torch.no_grad()
def embeddings(
    dataset: Dataset, preprocessor: Preprocessor, extractor: FeatureExtractor, ranks: Ranks = ALONE
) -> Tensor:
    """On the main rank, and perhaps in a read-only file. Ranks share only one graph's nodes."""
    if extractor.encoder is None:
        raise InputError("embeddings need an encoder, and this is the encoder 'none'")
    return ranks.gather(
        extractor.encoded(preprocessor(dataset, streaming(dataset, extractor, 0, ranks)))
    )
