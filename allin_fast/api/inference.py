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
from ..data.tables.table import as_text
from ..distributed.ranks import ALONE, Ranks
from ..edges.labels import LabelModel
from ..edges.links import LinkModel
from ..errors import InputError
from ..nn.encoder import Encoder
from ..pipeline import output
from ..pipeline.hardware import Hardware
from ..pipeline.method import Model
from ..pipeline.options import InputOptions, Options
from ..pipeline.prediction_files import prediction_files, table_files
from ..pipeline.start import read_together, started
from ..training.model import TrainedModel
from .recommendation import check_recommender, recommend

log = logging.getLogger(__name__)


def run_predict(
    saved: Path,
    source: Source,
    allow_new_graph: bool,
    options: Options,
    top_k: int | None = None,
    sources: Path | None = None,
) -> None:
    with started(options) as launch:
        model = open_model(saved).to(Hardware.of(options.device, options.backend))
        if top_k is not None:
            check_recommender(model, top_k)
        if source.pairs is not None and model.level not in ("link", "edge"):
            raise InputError(f"--pairs needs a model of links or edges, not of {model.level}s")
        if allow_new_graph and model.level != "node":
            log.warning("No effect on a model of %ss: --allow-new-graph.", model.level)
        dataset = _read(source, model.preprocessor, options, launch)
        dataset = for_level(dataset, model.level) if top_k is None else dataset
        if (ranks := launch.for_work(model.level == "node")) is None:
            return
        folder = ranks.broadcast_result(lambda: output.make_folder(options.out, dataset.name))
        log.info("Predicting")
        if top_k is not None:
            files = table_files(recommend(model, dataset, top_k, sources))
        else:
            predictions = model.predict(dataset, allow_new_graph, ranks).checked(dataset)
            if not ranks.is_main:
                return
            kinds = model.preprocessor.labelled_kinds
            files = prediction_files(predictions.table(), dataset, kinds)
        output.write(folder, files, [*_inputs(source, saved), sources])


def run_embed(encoder: str, saved: Path | None, source: Source, options: InputOptions) -> None:
    with started(options) as launch:
        hardware, seed = Hardware.of(options.device, options.backend), options.seed
        if saved is None:
            preprocessor, level = options.preprocessor(), None
            extractor = untrained_extractor(encoder, seed, options.directed, hardware)
        else:
            model = open_model(saved, "transfer", "edges").to(hardware)
            preprocessor, level = model.preprocessor, model.level
            extractor = extractor_of(model, hardware)
        dataset = _read(source, preprocessor, options, launch)
        dataset = for_embedding(dataset, level)
        if ranks := launch.for_work(dataset.level == "node"):
            folder = ranks.broadcast_result(lambda: output.make_folder(options.out, dataset.name))
            log.info("Encoding")
            vectors = embeddings(dataset, preprocessor, extractor, ranks).numpy()
            if ranks.is_main:
                ids = dataset.row_ids  # as objects they would need a pickle
                ids = np.array(as_text(ids).tolist()) if ids.dtype == object else ids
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


def open_model(folder: Path, *kinds: str) -> Model:
    """Of any kind, or of one of these."""
    path = folder.expanduser() / output.MODEL
    header, tensors = unpack(path, *kinds or ("transfer", "train", "edges"))
    if header["kind"] == "edges":
        return (LinkModel if header["level"] == "link" else LabelModel).restore(header, tensors)
    return (TransferModel if header["kind"] == "transfer" else TrainedModel).restore(
        header, tensors
    )


def extractor_of(model: Model, hardware: Hardware) -> FeatureExtractor:
    """For embeddings in the space of a model from `transfer`."""
    if isinstance(model, TransferModel):
        return model.extractor
    if not isinstance(model, LinkModel):
        raise InputError("a model of edge labels has no embeddings. Leave out --model.")
    encoder, directed = (model.arguments or {}).get("encoder", "v1"), model.preprocessor.directed
    extractor = untrained_extractor(encoder, model.seed, directed, hardware)
    if model.nodes.components is not None:
        extractor.statistics["components"] = model.nodes.components
    return extractor


def for_level(dataset: Dataset, level: str) -> Dataset:
    """The dataset, with the rows that a model of this level predicts."""
    if level == "graph":
        ptr = torch.tensor([0, dataset.num_nodes]) if dataset.ptr is None else dataset.ptr
        return dataset.unlabelled(ptr=ptr, pairs=None)
    if dataset.ptr is not None:
        raise InputError(f"{dataset.name} has many graphs, but the model is for {level}s of one")
    if level == "link" and dataset.pairs is None:
        raise InputError(
            f"{dataset.name} needs the pairs to score, in edge_label_index or --pairs; or --top-k"
        )
    return dataset.unlabelled(pairs=None if level == "node" else dataset.pairs)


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
