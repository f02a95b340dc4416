"""What `allin-fast predict` does: with a model on a whole graph, or with a served state."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..data.source import Source
from ..data.tables.reading import tables_of
from ..distributed.ranks import Ranks
from ..errors import InputError
from ..pipeline import output
from ..pipeline.hardware import Hardware
from ..pipeline.options import Options
from ..pipeline.prediction_files import table_files
from ..pipeline.start import started
from ..tasks.predictions import with_names
from .inference import for_level, open_model, read_for, rows_for, spared
from .inputs import with_own_labels
from .recommendation import check_recommender, recommend
from .served import Served

log = logging.getLogger(__name__)


class Request(NamedTuple):
    allow_new_graph: bool
    top_k: int | None
    sources: Path | None
    new_only: bool
    ids: tuple[str, ...] | None


def run_predict(saved: Path, source: Source, options: Options, request: Request) -> None:
    with started(options) as launch:
        output.settle(saved := saved.expanduser())
        answer = _by_state if (saved / output.SERVED).exists() else _by_model
        if (found := answer(saved, source, options, request, launch)) is not None:
            folder = output.make_folder(options.out, found[0])
            output.write(folder, table_files(found[1]), [*spared(source, saved), request.sources])


def _by_model(
    saved: Path, source: Source, options: Options, request: Request, launch: Ranks
) -> tuple[str, pd.DataFrame] | None:
    """The data's name and the answer, on the main rank."""
    allow_new_graph, top_k, sources, new_only, ids = request
    model = open_model(saved).to(Hardware.of(options.device, options.backend))
    if top_k is not None:
        check_recommender(model, top_k)
    if source.pairs is not None and model.level not in ("link", "edge"):
        raise InputError(f"--pairs needs a model of links or edges, not of {model.level}s")
    if allow_new_graph and model.level != "node":
        log.warning("No effect on a model of %ss: --allow-new-graph.", model.level)
    dataset = with_own_labels(
        read_for(source, model.preprocessor, options, launch), source.graph, model
    )
    dataset = for_level(dataset, model.level) if top_k is None else dataset
    if (ranks := launch.for_work(model.level == "node")) is None:
        return None
    ranks.broadcast_result(lambda: output.make_folder(options.out, dataset.name))
    log.info("Predicting")
    if top_k is not None:
        return dataset.name, recommend(model, dataset.graph, top_k, sources, new_only)
    predictions = model.predict(dataset, allow_new_graph, ranks).checked(dataset.name)
    if not ranks.is_main:
        return None
    table = with_names(predictions.table(), dataset, model.task.names, model.task.kinds)
    return dataset.name, rows_for(table, dataset, ids)


def _by_state(
    saved: Path, source: Source, options: Options, request: Request, launch: Ranks
) -> tuple[str, pd.DataFrame] | None:
    unused = {"dataset": source.dataset, "database": source.database, "pairs": source.pairs}
    unused |= {"questions": source.questions, "allow-new-graph": request.allow_new_graph}  # type: ignore[dict-item]
    if flags := [f"--{name}" for name, value in unused.items() if value]:
        raise InputError(f"{flags[0]} cannot be used with {saved}, which holds a graph's state")
    if options.backend != "auto" or options.device not in (None, "cpu"):
        log.warning("No effect on a graph's state, which is on the CPU: --device, --backend.")
    if launch.for_work(False) is None:
        return None
    data: Any = source.graph
    if source.nodes or source.edges:
        data = tables_of(source.tables, nodes=list(source.nodes), edges=source.edges)
    served = Served.load(saved)
    if request.top_k is None:
        return "new", served.predict_table(data, ids=request.ids)
    return "new", served.recommend(
        data, request.top_k, sources=request.sources, new_only=request.new_only
    )
