"""The default network of `train`: a learned input, and residual layers over I, A and one K."""

from typing import Any

import torch
from torch import Tensor, nn

from allin_kernels.layout import widest_float

from ..core import checks, memmap
from ..distributed.ranks import Ranks
from ..operators.last_hop import LastHopOperators, LocalOperators
from ..operators.operators import Operators
from ..ops.sparse import SparseMatrix
from .forms import Concatenated, counts_of, form_named
from .stack import LayerStack
from .walks import return_probabilities

# All of these were chosen on validation data.
_SHARES = 1, 2, 1, 1  # of a concatenated layer's width, for I, A, K, and any K of the edges
# The features are scaled to a total deviation of 1, and those of the edges to _EDGE_SIZE. Each
# logarithm is scaled to `structure_weight`, and each walk to _WALK_SHARE of that.
_EDGE_SIZE, _WALK_SHARE = 0.5, 0.5
_LABEL_GAIN = 0.5
# The first weights start small, so that learning soon outweighs them. The norm undoes their size.
_FIRST_WEIGHTS = 0.05
_CONSTANT = 1e-10  # a column with no more variance than this counts as constant


class ResidualNetwork(LayerStack):
    """H₀ = finish([X | structure | labels] W), and then H ← H + finish(form(H)) in each layer.

    `finish` is bias, layer norm, ReLU and dropout. The arguments are those of `AllIn`, but
    `num_layers` does not count the input layer, and C is used only for the last hop's covariance.
    The first weights depend on the features, so call `calibrate` before any pass.
    """

    mean: Tensor  # of each of the first layer's columns
    gain: Tensor
    takes_edges = True

    def __init__(
        self,
        *,
        hidden_channels: int,
        num_layers: int,
        hops: int,
        projection_dim: int | None,
        combine: str,
        scale: str,
        dropout: float,
        walk_length: int,
        edge_operators: bool,
        seed: int,
        backend: str,
        operators: str,
        input_dropout: float,
        structure_weight: float,
        residual_scale: float,
    ) -> None:
        super().__init__(hops, projection_dim, scale, backend, operators, edge_operators)
        self.out_channels = width = checks.whole_number("hidden_channels", hidden_channels, 1)
        self.num_layers = checks.whole_number("num_layers", num_layers, 1)
        self.walk_length = checks.whole_number("walk_length", walk_length, 0)
        self.structure_weight = structure_weight
        form, counts = form_named(combine), counts_of(operators, 1, edge_operators)
        self.has_covariances = any(counts[2:])
        if form is Concatenated:
            counts = [count * share for count, share in zip(counts, _SHARES, strict=True)]
        forms = [form(width, width, counts) for _ in range(num_layers)]
        self._stack([Concatenated(-1, width, [1, 0, 0, 0]), *forms], dropout, input_dropout)
        self.affine.data[1:, 1] = residual_scale
        self.register_buffer("mean", torch.empty(0))
        self.register_buffer("gain", torch.empty(0))
        self.redraw(seed)

    def prepare(self, x: Tensor, edge_index: Any, **given: Any) -> Operators:  # type: ignore[override]
        """Edge features always reach the input, and have a covariance only if that was asked."""
        edge_attr = given.get("edge_attr")
        given["edge_attr"] = edge_attr if self.edge_operators else None
        operators = super().prepare(x, edge_index, **given)
        if "structure" not in operators.cache:
            with checks.reusable(), torch.autocast(x.device.type, enabled=False):
                operators.cache["structure"] = self._structure(operators, edge_attr)
        return operators

    def _kind_of_operators(self) -> type[Operators]:
        return LastHopOperators if self.has_covariances else LocalOperators

    def _build_inputs(self, operators: Operators) -> Tensor:
        return operators.sorted_x().to(operators.factors[0].dtype, copy=operators.x.is_inference())

    def _structure(self, operators: Operators, edge_attr: Tensor | None) -> Tensor:
        """Columns for log degree, log word count if X is sparse, walks, and mean edge features."""
        graph, inputs, backend = operators.graph, self.first_input(operators), operators.backend
        columns, dtype = [graph.log_degrees()], operators.factors[0].dtype
        if isinstance(inputs, SparseMatrix):
            columns.append(inputs.rows.offsets.diff()[:, None].log1p())
        if self.walk_length:
            columns.append(return_probabilities(graph, self.walk_length, self.seed, dtype, backend))
        if edge_attr is not None:
            columns.append(graph.edge_mean(dtype).times(edge_attr.to(dtype), backend))
        return torch.cat(columns, 1).to(dtype)

    def context(self, operators: Operators) -> list[Tensor]:
        assert isinstance(operators, LastHopOperators)
        structure, labels = operators.cache["structure"], operators.labels
        return [structure] if labels is None else [structure, labels]

    @torch.no_grad()
    def calibrate(self, operators: Operators, ranks: Ranks) -> None:
        """Draws the first weights, and takes their columns' statistics from these nodes."""
        inputs, (structure, *labels) = self.first_input(operators), self.context(operators)
        (mean, variance), (centre, spread) = (_moments(m, ranks) for m in (inputs, structure))
        logs = 1 + isinstance(inputs, SparseMatrix)
        of_logs, of_walks, of_edges = spread.tensor_split([logs, logs + self.walk_length])
        shown = mean.new_zeros(sum(each.shape[1] for each in labels))
        gains = [
            _to_size(1, variance.sum().expand_as(variance)),
            _to_size(self.structure_weight, of_logs),
            _to_size(self.structure_weight * _WALK_SHARE, of_walks),
            _to_size(_EDGE_SIZE, of_edges.sum().expand_as(of_edges)),
            shown + _LABEL_GAIN,
        ]
        self.mean = torch.cat([mean, centre, shown]).to(self.affine)
        self.gain = torch.cat(gains).to(self.affine)
        self.mixers[0].materialize(len(self.gain))
        bound = _FIRST_WEIGHTS * 3**0.5
        self.mixers[0].weight.copy_(nn.init.uniform_(self.mixers[0].weight.cpu(), -bound, bound))

    def first_weights(self, operators: Operators, affine: Tensor) -> tuple[Tensor, Tensor]:
        """Folds the mean and gain into the weight and bias, so that a sparse X stays sparse."""
        with torch.autocast(affine.device.type, enabled=False):
            weight = self.mixers[0].weight * self.gain[:, None]
            return weight, torch.cat([affine[:1] - self.mean[None] @ weight, affine[1:]])

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        self.mean, self.gain = (self.affine.new_empty(len(state[f"{prefix}gain"])) for _ in "mg")
        super()._load_from_state_dict(state, prefix, *rest)


def _moments(matrix: Tensor | SparseMatrix, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """Each column's mean and variance, over the rows of all the ranks."""
    if isinstance(matrix, SparseMatrix):
        offsets, _, values, *_ = matrix.columns
        values = values.to(widest_float(values.device))
        running = nn.functional.pad(torch.stack([values, values.square()]).cumsum(1), (1, 0))
        sums = running[:, offsets].diff()
    else:
        wide = (block.to(widest_float(matrix.device)) for block in memmap.blocks(matrix))
        sums = torch.stack([torch.stack([b.sum(0), b.square().sum(0)]) for b in wide]).sum(0)
    mean, squares = ranks.sum(sums) / ranks.sum(sums.new_full([1], matrix.shape[0]))
    return mean, squares - mean.square()


def _to_size(size: float, variances: Tensor) -> Tensor:
    """Gains to this deviation. A constant column gets 0, since its weights are never trained."""
    return torch.where(variances > _CONSTANT, size * variances.clamp(min=_CONSTANT).rsqrt(), 0)
