"""Views: the matrices that heads see, with a row for each node, graph or pair.

The first dataset sets a viewer's statistics, and later ones reuse them.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import torch
from torch import Tensor

from ..data.collection import GraphCollection
from ..data.dataset import Dataset
from ..nn.encoder import Encoder
from ..sparse import SparseMatrix, dense
from ..storage import Tensors
from ..training.predictor import pooled, prepare

RANK, ENCODER_RANK = 1024, 128  # wider features are cut to so many leading components


@dataclass
class Viewer:
    encoder: Encoder | None
    seed: int
    is_directed: bool
    statistics: Tensors = field(default_factory=dict)

    def features(self, dataset: Dataset, rank: int) -> Tensor:
        x = dataset.x
        assert x is not None
        if x.shape[1] <= rank:
            return dense(x)
        if "components" not in self.statistics:
            self.statistics["components"] = _components(
                x, RANK if x.shape[1] > RANK else rank, self.seed
            )
        components = self.statistics["components"][:, :rank]
        return (
            SparseMatrix.from_tensor(x).times(components, "cpu") if x.is_sparse else x @ components
        )

    def for_encoder(self, dataset: Dataset) -> Dataset:
        """A random projection of wide features loses more than their trailing components hold."""
        return replace(dataset, x=self.features(dataset, ENCODER_RANK))

    def encoded(self, dataset: Dataset) -> Tensor:
        """The encoder's output for each node, or pooled for each graph."""
        encoder, dataset = self.encoder, self.for_encoder(dataset)
        assert encoder is not None

        def encode(part: Dataset) -> Tensor:
            operators = prepare(encoder, part)
            h = encoder(operators.x, operators)
            return (h if part.ptr is None else pooled(h, operators)).cpu()

        if dataset.ptr is None:
            return encode(dataset)
        return torch.cat([encode(chunk) for chunk in GraphCollection(dataset).chunks()])

    def normalised(
        self, name: str, view: Tensor, unit: Literal["rows", "columns", "whole"]
    ) -> Tensor:
        """Centred, with rows of length 1: each exactly, or on average, column by column or not."""
        if f"{name}.mean" not in self.statistics:
            variance, mean = torch.var_mean(view, 0, correction=0)
            variance = variance * len(mean) if unit == "columns" else variance.sum()
            self.statistics[f"{name}.mean"] = mean
            self.statistics[f"{name}.gain"] = (variance + 1e-6).rsqrt()
        view = view - self.statistics[f"{name}.mean"]
        view *= self.statistics[f"{name}.gain"]
        return view.div_(view.norm(dim=1, keepdim=True) + 1e-2) if unit == "rows" else view


def _components(x: Tensor, rank: int, seed: int) -> Tensor:
    """About the leading right singular vectors, [d, rank], by subspace iteration."""
    matrix = SparseMatrix.from_tensor(x) if x.is_sparse else None

    def squared(basis: Tensor) -> Tensor:
        if matrix is None:
            return x.T @ (x @ basis)
        return matrix.T.times(matrix.times(basis, "cpu"), "cpu")

    basis = torch.randn(x.shape[1], rank, generator=torch.Generator().manual_seed(seed))
    for _ in range(3):
        basis = torch.linalg.qr(squared(basis)).Q
    return basis @ torch.linalg.eigh(basis.T @ squared(basis)).eigenvectors.flip(1)
