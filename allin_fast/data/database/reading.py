"""From a database and its questions to a `Dataset`, whose nodes are the questions."""

import logging
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import torch

from ...errors import InputError
from ..dataset import Dataset
from ..graph_data import Edges, GraphData, Nodes
from ..labels import Labels, Split
from ..tables.files import open_table
from ..tables.labels import read_labels, read_parts
from ..tables.options import TableOptions, Tables
from ..tables.schema import REMEMBERED, Schema
from ..tables.table import Table, key
from ..tables.timeline import Timeline, duration, periods_of
from ..tables.times import read_times
from .clocks import times_in
from .opening import QUESTIONS, open_database
from .questions import Questions, Rows
from .schema import DatabaseSchema
from .studying import studied
from .timing import Timing

_OF_GRAPHS = "id", "edge_label", "history", "bipartite", "source", "target", "weight", "graph_id"
_OF_GRAPHS += "type", "edge_type", "unknown_ids"  # type: ignore[assignment]
log = logging.getLogger(__name__)


def read_questions(
    given: Tables, with_features: bool, task: str | None, saved: Schema | None = None
) -> Dataset:
    """`task` is as for `read_tables`. With a model's `saved` schema, nothing is decided anew."""
    _check_flags(given, with_features, task, saved)
    encodings = [given.encoding]
    if saved is not None:
        unset = {n: getattr(saved.options, n) for n in REMEMBERED if not getattr(given, n)}
        encodings += [saved.options.encoding] * (given.encoding == TableOptions.encoding)
        given = replace(given, label=given.label or tuple(saved.label), **unset)
    asked = open_table(given.questions, QUESTIONS, {key(given.time)}, encodings)
    if not len(asked):
        raise InputError(f"{asked.name} has no rows")
    times, clock = read_times(asked, given, None if saved is None else saved.clock)
    tables, declared = open_database(given.database, given.questions, encodings)
    tables[QUESTIONS], labels = asked, Labels.none(len(asked))
    if task != "none":
        labels = read_labels(asked, given, task)
        labels = replace(labels, metric="mae") if labels.task == "regression" else labels
        header = given.split_column
        parts = None if header is None else np.nan_to_num(read_parts(asked, header), nan=-1)
        labels = replace(labels, splits=[] if parts is None else [Split.of(parts)])
    if isinstance(saved, DatabaseSchema):
        schema, timing = saved, _timing(tables, times, saved, given)
    else:
        timeline = Timeline.of(times, labels.is_labelled.numpy(), parts, given, clock)
        labels = replace(labels, splits=[Split.of(timeline.parts)])
        if given.horizon is not None:
            period = duration(given.horizon, "--horizon", clock)
        else:
            period = _usual_step(times[times <= timeline.end])
        bare = DatabaseSchema(
            TableOptions(**{name: getattr(given, name) for name in REMEMBERED}),
            clock=clock,
            horizon=period,
            delay=timeline.delay,
            until=timeline.until,
            periods=periods_of(times, timeline.parts),
            label=[key(given.label[0])],
        )
        schema, timing = studied(bare, tables, declared, given, times, labels, timeline.end)
    questions = _questions(tables, schema, timing, given)
    nodes = Nodes(len(asked), torch.from_numpy(questions.features()))
    name = PurePath(asked.name).name
    return Dataset(GraphData(name, nodes, Edges.none(), schema=schema, questions=questions), labels)


def _check_flags(
    given: Tables, with_features: bool, task: str | None, saved: Schema | None
) -> None:
    if saved is not None and not isinstance(saved, DatabaseSchema):
        raise InputError("the model was not fitted on a database")
    if given.database is None or given.questions is None:
        raise InputError("--database and --questions go together")
    flags = given.given(*_OF_GRAPHS) + ["--no-features"] * (not with_features)
    flags += [f"--{name}" for name in ("edges", "pairs") if getattr(given, name) is not None]
    flags += ["--nodes"] * (given.nodes is not None and len(given.nodes) > 0)  # type: ignore[arg-type]
    flags += [f"--task {task}"] * (task in ("link", "multilabel"))
    if flags:
        raise InputError(f"{', '.join(flags)} cannot be used with --database")
    if saved is not None:
        return
    if task == "none":
        raise InputError("a database has no embeddings: pass --label, and use `transfer`")
    if len(given.label) != 1 or given.time is None:
        raise InputError(
            "--database needs --time and one --label, which are columns of --questions"
        )


def _usual_step(times: np.ndarray) -> float:
    """Stands in for the horizon, as the unit of the windows."""
    moments = np.unique(times)
    return (
        float(max(np.median(np.diff(moments)), np.ptp(moments) / 50)) if moments[1:].size else 1.0
    )


def _timing(
    tables: dict[str, Table], asked: np.ndarray, schema: DatabaseSchema, options: Tables
) -> Timing:
    if missing := [name for name in schema.encodings if name not in tables]:
        raise InputError(f"the database lacks the table {missing[0]!r}, which the model reads")
    assert schema.clock is not None
    own = {
        name: times_in(tables[name], each.name, options, schema.clock, each)[0]
        for name, each in schema.clocks.items()
    }
    used = {name: tables[name] for name in schema.encodings}
    return Timing(used, schema.links, own | {QUESTIONS: asked})


def _questions(
    tables: dict[str, Table], schema: DatabaseSchema, timing: Timing, options: Tables
) -> Questions:
    """Rows after the last question are dropped before they are even parsed."""
    last, found, kept = timing.times[QUESTIONS].max(), {}, {}
    for name, encoding in schema.encodings.items():
        kept[name] = rows = timing.rows_by(name, last)
        table = tables.pop(name)
        table = table if len(rows) == len(table) else table.at(rows)
        numbers, dates = encoding.numbers(table, options), encoding.dates(table, options)
        about = encoding.values, dates, name in timing.timed
        found[name] = Rows(table, timing.times[name][rows], numbers, *about)
    parents = {}
    for link, rows in timing.parents.items():
        places = np.full(len(timing.times[link.parent]) + 2, -1)
        places[kept[link.parent]] = np.arange(len(kept[link.parent]))
        parents[link] = places[rows[kept[link.table]]]
        if link.table == QUESTIONS and (count := (rows == -2).sum()):
            message = "%d questions have a %s that the table %r lacks, so nothing is known of them."
            log.warning(message, count, link.column, link.parent)
    assert schema.horizon is not None and schema.clock is not None
    return Questions(found, parents, schema.horizon, schema.clock.name)
