"""The passes of the two default models through a `Scope`. Tests hold them to the models' own."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from allin_kernels.plain import finished
from allin_kernels.whitening import evening_gains

from ..adaptation.features.categories import CATEGORIES, category_group
from ..adaptation.features.extractor import ENCODER_RANK
from ..adaptation.features.node import groups_around, spread_labels
from ..adaptation.heads.head import LABELS
from ..adaptation.heads.kriging import trend_at
from ..adaptation.model import TransferModel
from ..blending.model import Blend
from ..core.tensors import row_range
from ..data.graph_data import GraphData
from ..distributed.partition import RowPartition
from ..nn.network import ResidualNetwork
from ..nn.shared import DIFFUSIONS, ChannelShared
from ..nn.walks import EXACT_NODES
from ..operators.projection import EDGE_STREAM, NODE_STREAM, STRUCTURE_STREAM, draw
from ..operators.whitening import orthonormal, power_step, turnable, whitening_roots
from ..ops.products import gram
from ..ops.sparse import SparseMatrix, product
from ..tasks.predictions import Predictions
from ..training.labels import label_hops
from ..training.model import TrainedModel
from ..training.smoothing import smoothed
from .scopes import Scope, Whole

NodeModel = TransferModel | TrainedModel
Known = tuple[Tensor, Tensor]  # the rows whose labels are seen, or are newly seen, and those labels


def obstacle(model: NodeModel | Blend, graph: GraphData) -> str:
    """Why no scope can serve this model on this graph as it was read; empty if one can."""
    if isinstance(model, Blend):
        return "its model is from --preset best"
    if graph.nodes.time is not None or graph.edges.relations:
        return "its nodes have times, or its edges have kinds"
    if graph.edges.weight is not None and (graph.edges.weight < 0).any():
        return "its edges have weights below 0"
    if isinstance(model, TransferModel):
        encoder = model.extractor.encoder
        is_usual = isinstance(encoder, ChannelShared) and encoder.propagates
        if encoder is not None and not (
            is_usual and encoder.has_covariances and encoder.walk_length
        ):
            return "its encoder is not of the shipped kind"
    else:
        settings = model.settings
        if not settings.learned_input or settings.scale != "whitened" or settings.edge_operators:
            return "its network is not of the default kind"
    return f"its graph has at most {EXACT_NODES} nodes" * (graph.num_nodes <= EXACT_NODES)


def through(
    model: NodeModel, scope: Scope, known: Known, x: Tensor | None, count: int
) -> Predictions:
    """For the first `count` nodes, which must not be among the known. `x` is as it was read."""
    graph, inputs = scope.graph, model.preprocessor
    if not inputs.columns["x"]:  # the features were made from the degrees, which have changed
        (around,), made = scope.ways(False), [torch.ones(graph.num_nodes, 1)]
        made = [around.log_degrees(), *made] + [
            around.edge_means() for _ in range(inputs.columns["edge_attr"] > 0)
        ]
        scaled = inputs.scalings["x"].apply(torch.cat(made, 1))
        scope.graph = graph.with_nodes(x=scaled, is_featureless=True)
    x = None if x is None else row_range(x, slice(count))
    if isinstance(model, TransferModel):
        return _of_heads(model, scope, known, x, count)
    return _of_network(model, scope, known, x, count)


def _of_heads(
    model: TransferModel, scope: Scope, known: Known, x: Tensor | None, count: int
) -> Predictions:
    graph, extractor, (rows, labels) = scope.graph, model.extractor, known
    if model.trend is not None and graph.nodes.x is not None:
        model.trend.cap(graph.nodes.x, model.preprocessor.scalings["x"])
    ways, values = scope.ways(extractor.is_directed), model.task.as_values(labels)
    groups = groups_around(extractor, graph, ways)
    if isinstance(extractor.encoder, ChannelShared):
        encoded = _encoded(extractor.encoder, scope, extractor.features(graph, ENCODER_RANK))
        groups["encoder"] = extractor.normalised("encoder", encoded, "rows")
    if model.categories is not None:
        totals = scope.summary(partial(model.totals, graph, rows, values))  # type: ignore[arg-type]
        groups[CATEGORIES] = category_group(graph, totals, rows[:0], values[:0])
    if scope.summary(lambda: torch.tensor([len(rows)])):
        centred = values - scope.summary(lambda: values.nanmean(0))
        if model.kriging is not None:
            expected = trend_at(
                model.kriging, groups, rows, RowPartition(0, graph.num_nodes), "cpu"
            )
            centred = torch.cat([centred, centred - expected], 1)
        centred = centred.nan_to_num(0)
        signal = torch.cat(
            [centred - scope.summary(lambda: centred.mean(0)), torch.ones(len(rows), 1)], 1
        )
        signal = scope.own(torch.zeros(graph.num_nodes, signal.shape[1]), rows, signal)
        groups[LABELS] = spread_labels(signal, ways, extractor.settings, slice(count))
    if not count:
        return model.task.predictions(torch.zeros(0, model.task.width))
    return model.from_groups({name: group[:count] for name, group in groups.items()}, x=x)


def _encoded(encoder: ChannelShared, scope: Scope, x: Tensor) -> Tensor:
    """`ChannelShared.forward`. The hops of X C have the covariances of its factors."""
    (around,), width, seed = scope.ways(False), encoder.projection_dim, int(encoder.projection_seed)

    def projected(features: Tensor, stream: int) -> Tensor:
        return features @ draw(seed, stream, features.shape[1], width)

    r, degrees = around.own(projected(x, NODE_STREAM)), around.log_degrees()
    powers, means, zeros = [r], [r], torch.zeros_like(r)
    for _ in range(DIFFUSIONS[-1] * encoder.hops):
        powers.append(around.adjacent(powers[-1]))
    for _ in range(encoder.hops):
        means.append(around.mean(means[-1]))
    edges = None if scope.graph.edges.attr is None else projected(around.edge_means(), EDGE_STREAM)
    walks = 4 * around.walks(encoder.walk_length, seed)
    signals = [r, scope.summary(lambda: r.mean(0)).expand_as(r), zeros if edges is None else edges]
    signals += [*means[1:], *(powers[each * encoder.hops] for each in DIFFUSIONS)]
    signals += [_covariance(scope, each, r) for each in powers[: encoder.hops + 1]]
    signals.append(zeros if edges is None else _covariance(scope, around.adjacent(edges), r))
    signals.append(
        projected(torch.cat([walks, degrees - 1, torch.ones_like(degrees)], 1), STRUCTURE_STREAM)
    )
    h = encoder.first(signals, degrees, width)
    return encoder.second([h, around.mean(h), _covariance(scope, powers[1], h)], degrees, width)


def _covariance(scope: Scope, hop: Tensor, h: Tensor) -> Tensor:
    """K h, for the K of these rows at a Frobenius norm of 1."""
    centred = hop - scope.summary(lambda: hop.mean(0))

    def reduced() -> Tensor:
        block, total = gram(centred, centred, 1, "cpu")[0].double(), hop.norm().double() ** 2
        gain = (block.norm() + 1e-9 * total).reciprocal() if block.trace() > 1e-12 * total else 0
        return (gram(centred, h, 1, "cpu")[0] * gain).float()

    return centred @ scope.summary(reduced)


def _of_network(
    model: TrainedModel, scope: Scope, known: Known, x: Tensor | None, count: int
) -> Predictions:
    (around,), graph, task, (rows, labels) = scope.ways(False), scope.graph, model.task, known
    network: Any = model.model.encoder
    assert isinstance(network, ResidualNetwork) and graph.nodes.x is not None
    own, context = graph.nodes.x, [around.log_degrees()]
    matrix = SparseMatrix.from_tensor(own) if own.is_sparse else own
    context += [
        around.walks(network.walk_length, int(network.projection_seed))
        for _ in range(network.walk_length > 0)
    ]
    context += [around.edge_means() for _ in range(graph.edges.attr is not None)]
    trend = torch.zeros(len(own), 1) if model.trend is None else around.own(model.trend.at(own))
    if model.settings.use_labels:
        encoded = task.encode(labels)  # the network learns what the trend leaves
        values = task.as_features(encoded if model.trend is None else encoded - trend[rows])
        shown = scope.own(torch.zeros(len(own), task.width), rows, values)
        context.append(label_hops(shown, around.adjacent, "torch", bool(task.classes)))
    if len(network.gain) > own.shape[1] + sum(each.shape[1] for each in context):
        words = (
            own.indices()[0].bincount(minlength=len(own)) if own.is_sparse else own.count_nonzero(1)
        )
        context.insert(1, around.own(words[:, None].log1p()))

    weight, affine = network.first_weights(None, network.affine[0])  # type: ignore[arg-type]
    y = around.own(product(matrix, weight[: own.shape[1]], "cpu"))
    unused = torch.zeros((), dtype=torch.int64)  # the seed of a dropout
    h = finished(y + torch.cat(context, 1) @ weight[own.shape[1] :], affine, None, unused, 0)
    factors = [_factor(network, scope, matrix)] if network.has_covariances else []
    for form, affine in zip(network.mixers[1:], network.affine[1:], strict=True):
        sums = [scope.summary(lambda: gram(h, f, 1, "cpu")[0]) for f in factors]  # noqa: B023
        near = lambda weight: around.adjacent(h @ weight)  # noqa: B023, E731
        y = form.from_sums(h, near, factors, sums, form.gated_weight(), 1, "cpu")
        h = finished(y, affine, h, unused, 0)

    outputs = model.model.on_nodes(h, "cpu")
    outputs = smoothed(outputs, (float(model.model.smoothing),), around.adjacent)[0][:count]
    if model.trend is not None and count:
        beyond = model.trend.beyond(x, model.preprocessor.scalings["x"])
        outputs = outputs + trend[:count] + beyond
    return task.predictions(outputs, torch.tensor(model.offsets or 0.0))


def _factor(network: ResidualNetwork, scope: Scope, x: Tensor | SparseMatrix) -> Tensor:
    """The last hop's whitened F, with its turning, centre and root as summaries."""
    (around,), rank = scope.ways(False), network.projection_dim
    drawn = (
        None if rank is None else draw(int(network.projection_seed), NODE_STREAM, x.shape[1], rank)
    )

    def turned() -> Tensor:
        assert isinstance(scope, Whole) and c is not None
        whole = scope.around(0).graph
        return orthonormal(power_step(x, c, whole.adjacency(), whole, network.hops, "cpu"), "cpu")

    if (c := turnable(drawn, torch.float32)) is None:
        r = x if isinstance(x, Tensor) else x.to_dense()
    else:
        r = product(x, scope.summary(turned), "cpu")
    r = around.diffused(around.own(r), network.hops)
    centred = r - (mean := scope.summary(lambda: r.mean(0)))
    squares = len(r) * mean.square().sum()[None]
    f = centred @ scope.summary(
        lambda: whitening_roots(gram(centred, centred, 1, "cpu"), squares)[0]
    )
    lengths = f.norm(dim=1, keepdim=True)
    return f * evening_gains(lengths, scope.summary(lambda: lengths.square().mean().sqrt()))
