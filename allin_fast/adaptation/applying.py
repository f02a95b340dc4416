"""Using an encoder or a saved model on data without labels."""

from pathlib import Path

import torch
from torch import Tensor

from ..data.dataset import Dataset
from ..data.features import Inputs
from ..errors import InputError
from ..storage import unpack
from ..training.output import MODEL
from ..training.trained import Trained
from .fitted import Fitted
from .viewer import Viewer


def open_model(folder: Path) -> Fitted | Trained:
    header, tensors = unpack(folder.expanduser() / MODEL, "transfer", "train")
    return (Fitted if header["kind"] == "transfer" else Trained).restore(header, tensors)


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


@torch.no_grad()
def embeddings(dataset: Dataset, inputs: Inputs, viewer: Viewer) -> Tensor:
    if viewer.encoder is None:
        raise InputError("embeddings need an encoder, and this is the encoder 'none'")
    return viewer.encoded(inputs(dataset))
