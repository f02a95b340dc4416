"""Which method answers the question that `transfer` was asked."""

from dataclasses import replace

from ..adaptation.method import Adaptation
from ..adaptation.settings import SHIPPED_ENCODER, TransferSettings
from ..blending.method import Blending
from ..edges.method import Boosting
from ..errors import InputError
from ..forecasting.method import Forecasting
from ..pipeline.checkpoint import resumed_flags
from ..pipeline.method import Method
from ..pipeline.options import RunOptions


def transfer_method(
    settings: TransferSettings,
    options: RunOptions,
    is_own: bool,
    level: str,
    holds_out: bool = True,
) -> Method:
    """Trees for edges, links and databases, and heads for the rest.

    `level` is that of the dataset as read. Unless it `holds_out` some, trees learn from every link.
    """
    if settings.encoder == "auto" and resumed_flags(options).get("encoder") == SHIPPED_ENCODER:
        settings = replace(settings, encoder=SHIPPED_ENCODER)  # a run goes on as it began
    is_of_links = level == "link" or settings.task == "link"
    if settings.new_only and not is_of_links:
        raise InputError("--new-only is for links")
    if level not in ("edge", "question") and not is_of_links:
        heads = Adaptation(settings, options, is_own)
        return Blending(heads) if settings.preset == "best" else heads
    asked = {"edge": "--edge-label", "question": "--database"}.get(level, "links")
    if settings.preset == "best":
        raise InputError(f"--preset best is for labels on nodes or graphs, and not for {asked}")
    if settings.asks_for_encoder:
        raise InputError(f"--encoder and --finetune cannot be used with {asked}: trees learn it")
    if settings.no_trees:
        raise InputError("--no-trees is for labels on nodes")
    if level == "question":
        return Forecasting(settings.stored(), options)
    return Boosting(settings.stored(), options, holds_out)
