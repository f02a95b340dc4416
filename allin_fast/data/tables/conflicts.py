"""Flags for tables that a task cannot use. None is passed over without a word."""

from ...errors import InputError
from .graph_files import is_graph_file
from .options import TableOptions, Tables


def check_flags(
    tables: Tables, with_features: bool, task: str | None, saved: TableOptions | None
) -> None:
    """Raises where going on would answer another question, and warns where it would not.

    `saved` are the options of the model that is being applied, if there is one.
    """

    def refuse(reason: str, *names: str) -> None:
        if flags := [flag for flag in tables.given(*names) if flag != "--no-bipartite"]:
            raise InputError(f"{', '.join(flags)} cannot be used {reason}")

    refuse("without --database", "link", "table_time", "timeless")
    if saved is not None:
        own = "edge_label", "time", "bipartite"
        changed = [name for name in own if getattr(tables, name) != getattr(saved, name)]
        if tables.bipartite is False and saved.bipartite:
            raise InputError("--no-bipartite cannot be used here: the model has two sets of nodes")
        if changed:
            refuse("here: the model has its own, or none", *changed)
        if saved.edge_label:
            refuse("with a model of edge labels", "weight", "graph_id")
        for name in "type", "edge_type":
            if not getattr(saved, name):
                tables.notice("on a model that was fitted without it", name)
        return
    has_nodes = not (tables.nodes is None or (isinstance(tables.nodes, list) and not tables.nodes))
    if task == "none":
        refuse("without a task", "edge_label", "bipartite")
        tables.notice("without a task, but to leave it out", "label", "split_column", "time")
    elif task == "link":
        refuse("with --task link, which predicts whether there is an edge", "label", "edge_label")
        refuse("with --task link, which needs one graph", "graph_id")
        refuse("with --task link, since an edge is known at its own time", "label_delay")
    elif tables.edge_label is not None:
        refuse("with --edge-label", "label", "graph_id")
        refuse("with --edge-label, for which its column is a feature like any other", "weight")
        if task == "multilabel":
            raise InputError("--task multilabel cannot be used with --edge-label: it is one column")
    else:
        refuse("without --edge-label or --task link", "bipartite")
    if tables.time is None or task == "none":
        refuse("without --time and a task", "horizon", "label_delay")
    if tables.edge_label is None:
        refuse("without --edge-label", "history")
    if tables.edges is None:
        refuse("without --edges", "edge_label", "bipartite")
    if has_nodes:
        refuse("with --nodes, in which ids must differ. Sides are then found unasked", "bipartite")
    if not with_features:
        refuse("with --no-features", "history")
        tables.notice("with --no-features", "features", "ignore", "keep", "categorical")
    if not has_nodes and not is_graph_file(tables.edges):
        tables.notice("without --nodes", "id", "unknown_ids")
