"""The settings that a search chooses among, from the kind and size of a dataset and never its name.

All were chosen on validation data. docs/training.md describes them.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from ..data.dataset import Dataset
from ..data.graph_data import GraphData
from .labels import label_columns, label_folds
from .settings import Settings

_SOME_LABELS, _ENOUGH_LABELS, _MANY_LABELS = 200, 2000, 20_000
_MANY_COLUMNS = 200
_SMALL_GRAPH, _LARGE_GRAPH = 5000, 100_000  # nodes
# Labels as input take memory. The limit is fixed, so that no result depends on the machine's.
_MOST_LABEL_COLUMNS, _MOST_LABEL_FLOATS = 512, 2**28

SAMPLED_GRAPH, SAMPLED_BATCH = 500_000, 1024  # past so many nodes, steps take batches of so many
# An epoch of s sampled steps does the work of s to this power steps on the whole graph.
_STEP_WORTH = 0.7

_NETWORK = Settings(
    learned_input=True,
    hidden_channels=64,
    num_layers=2,
    projection_dim=64,
    scale="whitened",
    walk_length=0,
    structure_weight=0.3,
    residual_scale=0.25,
    dropout=0.3,
    input_dropout=0.3,
    epochs=100,
    lr=0.01,
    muon_lr=0.05,
    weight_decay=1e-4,
    warmup=0.1,
    anneal=True,
    eval_every=5,
)


class Candidate(NamedTuple):
    trial: Settings  # a short fit, on which it is judged
    full: Settings  # what is then fitted if it wins


def paper(graph: GraphData) -> Settings:
    return Settings(edge_operators=graph.edges.attr is not None)


def default(dataset: Dataset, labels: int, outputs: int) -> list[Candidate]:
    """For so many training labels. The first is taken where there is nothing to choose on."""
    has_edges = dataset.graph.has_edges
    base = _NETWORK if has_edges else replace(_NETWORK, operators=("I",))
    if dataset.graph.ptr is not None:
        return [Candidate(each, each) for each in _for_graphs(base, labels)]
    if not has_edges:
        return [Candidate(each, each) for each in _for_rows(base, labels)]
    nodes = dataset.graph.num_nodes
    epochs = 100 if nodes <= _SMALL_GRAPH else 50 if nodes <= _LARGE_GRAPH else 20
    found = []
    for full in _for_nodes(base, dataset, labels, outputs):
        trial = replace(full, epochs=epochs)
        if full.hidden_channels > base.hidden_channels:  # a short, narrow fit needs less dropout
            trial = replace(trial, hidden_channels=base.hidden_channels, dropout=0.2)
        found.append(Candidate(trial, full))
    return found


def in_batches(candidate: Candidate, labels: int, batch_size: int) -> Candidate:
    """For sampled steps. An epoch has many of them, so the default network needs fewer epochs."""

    def changed(settings: Settings) -> Settings:
        folds = label_folds(settings) if settings.use_labels else 1
        steps = folds * math.ceil(labels / folds / batch_size)
        share = steps**-_STEP_WORTH if settings.learned_input else 1
        epochs, every = (math.ceil(share * each) for each in (settings.epochs, settings.eval_every))
        return replace(
            settings, sampled=True, batch_size=batch_size, epochs=epochs, eval_every=every
        )

    return Candidate(*map(changed, candidate))


def _for_nodes(base: Settings, dataset: Dataset, labels: int, outputs: int) -> list[Settings]:
    assert dataset.graph.nodes.x is not None
    # Dropping one of a few columns loses too much of a row.
    is_wide = dataset.graph.nodes.x.shape[1] >= _MANY_COLUMNS
    is_large = dataset.graph.num_nodes > _LARGE_GRAPH
    plain = replace(base, smoothing=True, input_dropout=base.input_dropout * is_wide)
    if (
        dataset.graph.nodes.is_featureless and labels >= _MANY_LABELS
    ):  # the other nodes tell all that is known
        plain = replace(plain, residual_scale=3.0)
    if labels >= _ENOUGH_LABELS:
        plain = replace(plain, hidden_channels=128, dropout=0.5 if is_wide else 0.3, eval_every=10)
        plain = replace(plain, num_layers=2 if is_large else 3, epochs=120 if is_large else 200)
    cautious = replace(
        base,
        smoothing=True,
        num_layers=3,
        self_training=2.0 * (dataset.labels.task == "classes"),
        structure_weight=0.0,
        dropout=0.7,
        input_dropout=0.5 * is_wide,
        weight_decay=8e-3,
        lr=0.008,
    )
    of_structure = replace(
        base,
        num_layers=3,
        structure_weight=2.5,
        dropout=0.5,
        input_dropout=0.93,
        lr=0.012,
        muon_lr=0.09,
        weight_decay=3e-3,
    )
    if labels < _SOME_LABELS:
        found = [cautious, replace(cautious, num_layers=4), plain]
    else:
        found = [plain, *[cautious] * (labels < _ENOUGH_LABELS)]
    found += [of_structure] * (is_wide and _SOME_LABELS <= labels < _ENOUGH_LABELS)

    columns = label_columns(labelled := replace(plain, use_labels=True), outputs)
    has_room = (
        columns <= _MOST_LABEL_COLUMNS and columns * dataset.graph.num_nodes <= _MOST_LABEL_FLOATS
    )
    found += [labelled] * has_room
    deep = replace(
        base,
        use_labels=has_room,
        hidden_channels=32,
        num_layers=12,
        dropout=0.03,
        input_dropout=0.0,
        epochs=300,
        lr=0.03,
        muon_lr=0.06,
        weight_decay=0.0,
    )
    # On a large graph, a trial is too short for depth to show its worth.
    return found + [deep] * (labels >= _ENOUGH_LABELS and not is_large)


def _for_rows(base: Settings, labels: int) -> list[Settings]:
    base = replace(base, num_layers=1, input_dropout=0.0, eval_every=10)
    plain = replace(base, dropout=0.1, lr=0.02)
    cautious = replace(base, dropout=0.6, weight_decay=5e-3, epochs=60)
    return [cautious, plain] if labels < _MANY_LABELS else [plain]


def _for_graphs(base: Settings, labels: int) -> list[Settings]:
    has_many = labels >= _MANY_LABELS
    return [
        replace(
            base,
            num_layers=4,
            projection_dim=16,
            walk_length=16,
            dropout=0.1,
            input_dropout=0.0,
            epochs=20 if has_many else 40,
            batch_size=128 if has_many else 32,
            lr=0.003,
            muon_lr=0.01,
            weight_decay=0.0,
            eval_every=1,
        )
    ]
