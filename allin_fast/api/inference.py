"""Using an encoder or a saved model on data without labels."""

import logging
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..adaptation.features.extractor import FOR_EMBEDDINGS, FeatureExtractor
from ..adaptation.fitting import open_encoder
from ..adaptation.memory import streaming
from ..adaptation.model import TransferModel
from ..blending.model import Blend
from ..core.storage import Tensors, unpack
from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from ..data.preprocessing import Preprocessor
from ..data.source import Source
from ..data.tables.node_ids import rows_named
from ..data.tables.table import as_text
from ..distributed.ranks import ALONE, Ranks
from ..edges.labels import LabelModel
from ..edges.links import LinkModel
from ..errors import InputError
from ..forecasting.model import Forecast
from ..migrations.files import FORMATS
from ..migrations.link_heads import LinkHeadsModel
from ..nn.encoder import Encoder
from ..pipeline import output
from ..pipeline.hardware import Hardware
from ..pipeline.method import Model
from ..pipeline.options import InputOptions, Options
from ..pipeline.start import read_together, started
from ..training.model import TrainedModel

log = logging.getLogger(__name__)


def run_embed(encoder: str, saved: Path | None, source: Source, options: InputOptions) -> None:
    with started(options) as launch:
        hardware, seed = Hardware.of(options.device, options.backend), options.seed
        if saved is None:
            preprocessor, level = options.preprocessor(), None
            extractor = untrained_extractor(encoder, seed, options.directed, hardware)
        else:
            model = open_model(saved, "transfer", "blend", "edges").to(hardware)
            preprocessor, level = model.preprocessor, model.level
            extractor = extractor_of(model, hardware)
        graph = for_embedding(read_for(source, preprocessor, options, launch), level)
        if ranks := launch.for_work(graph.ptr is None):
            folder = ranks.broadcast_result(lambda: output.make_folder(options.out, graph.name))
            log.info("Encoding")
            vectors = embeddings(graph, preprocessor, extractor, ranks).numpy()
            if ranks.is_main:
                ids = graph.row_ids  # as objects they would need a pickle
                ids = np.array(as_text(ids).tolist()) if ids.dtype == object else ids
                write = partial(np.savez, format=FORMATS["embeddings"], id=ids, embedding=vectors)
                output.write(
                    folder, {output.EMBEDDINGS: write}, spared(source, saved or Path(encoder))
                )


def spared(source: Source, folder: Path) -> list[Path]:
    """What --overwrite must spare: the data, the model or encoder, and what describes that."""
    names = (
        output.MODEL,
        output.ENCODER,
        output.METRICS,
        output.REPORT,
        output.CHECKPOINT,
        output.SERVED,
    )
    return [*source.files, *(folder / name for name in names)]


def read_for(source: Source, preprocessor: Preprocessor, options: Options, ranks: Ranks) -> Dataset:
    read = partial(source.read, preprocessor.with_features, "none", preprocessor.schema)
    return read_together(read, options, ranks)


def open_model(folder: Path, *kinds: str) -> Model:
    """Of any kind, or of one of these."""
    output.settle(folder.expanduser())
    return restored(
        *unpack(
            folder.expanduser() / output.MODEL,
            *kinds or ("transfer", "blend", "train", "edges", "questions"),
        )
    )


def restored(header: dict[str, Any], tensors: Tensors) -> Model:
    if header["kind"] == "train":
        return TrainedModel.restore(header, tensors)
    if header["kind"] == "blend":
        return Blend.restore(header, tensors)
    if header["kind"] == "questions":
        return Forecast.restore(header, tensors)
    if header["kind"] == "edges":
        return (LinkModel if header["level"] == "link" else LabelModel).restore(header, tensors)
    return (LinkHeadsModel if header["level"] == "link" else TransferModel).restore(header, tensors)


def extractor_of(model: Model, hardware: Hardware) -> FeatureExtractor:
    """For embeddings in the space of a model from `transfer`."""
    if isinstance(model, TransferModel | Blend):
        extractor = model.extractor
        if extractor.encoder is None and (model.arguments or {}).get("encoder") == "auto":
            return replace(extractor, encoder=open_encoder("auto", extractor.seed, hardware))
        return extractor
    if not isinstance(model, LinkModel):
        raise InputError(f"a model of {model.level} labels has no embeddings. Leave out --model.")
    encoder, directed = (model.arguments or {}).get("encoder", "v1"), model.preprocessor.directed
    extractor = untrained_extractor(encoder, model.seed, directed, hardware)
    if model.nodes.components is not None:
        extractor.statistics["components"] = model.nodes.components
    return extractor


def for_level(dataset: Dataset, level: str) -> Dataset:
    """The dataset, with the rows that a model of this level predicts."""
    graph = dataset.graph
    if (level == "question") != (dataset.level == "question"):
        was = "" if level == "question" else "not "
        raise InputError(f"the model was {was}fitted on a --database, unlike {graph.name}")
    if level == "graph":
        ptr = torch.tensor([0, graph.num_nodes]) if graph.ptr is None else graph.ptr
        return Dataset.unlabelled(replace(graph, ptr=ptr))
    if graph.ptr is not None:
        raise InputError(f"{graph.name} has many graphs, but the model is for {level}s of one")
    if level == "link" and dataset.pairs is None:
        raise InputError(
            f"{graph.name} needs the pairs to score, in edge_label_index or --pairs; or --top-k"
        )
    return Dataset.unlabelled(graph) if level == "node" else dataset


def named_rows(dataset: Dataset, ids: Any, kinds: list[str] | None) -> np.ndarray:
    """Of an id or a list of them. Only the `kinds` of node that get predictions may be named."""
    if dataset.pairs is not None:
        raise InputError("ids name nodes or graphs. To choose links or edges, pass their pairs.")
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    named = rows_named(dataset.graph, list(ids) if pd.api.types.is_list_like(ids) else [ids])
    if len(others := named[~dataset.is_of(kinds)[named]]):
        raise InputError(
            f"{dataset.graph.row_ids[others[0]]!r} is of a kind that has no predictions"
        )
    return named


def rows_for(table: pd.DataFrame, dataset: Dataset, ids: Any) -> pd.DataFrame:
    return (
        table if ids is None else table.iloc[named_rows(dataset, ids, None)].reset_index(drop=True)
    )


def for_embedding(dataset: Dataset, level: str | None) -> GraphData:
    """Embeddings are of nodes or of graphs, never of pairs."""
    return (for_level(dataset, level) if level == "graph" else dataset).graph


def untrained_extractor(
    encoder: str | PathLike[str] | Encoder, seed: int, directed: bool, hardware: Hardware
) -> FeatureExtractor:
    opened = open_encoder(encoder, seed, hardware)
    return FeatureExtractor(opened, seed, directed, FOR_EMBEDDINGS, backend=hardware.host_backend)


@torch.no_grad()
def embeddings(
    graph: GraphData, preprocessor: Preprocessor, extractor: FeatureExtractor, ranks: Ranks = ALONE
) -> Tensor:
    """On the main rank, and perhaps in a read-only file. Ranks share only one graph's nodes."""
    if extractor.encoder is None:
        raise InputError("embeddings need an encoder, and this is the encoder 'none'")
    scaled = preprocessor(graph, streaming(graph, extractor, 0, ranks))
    return ranks.gather(extractor.encoded(extractor.keyed(scaled)))
