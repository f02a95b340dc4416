"""Which method answers the question that `transfer` was asked."""

from ..adaptation.method import Adaptation
from ..adaptation.settings import TransferSettings
from ..edges.method import Boosting
from ..errors import InputError
from ..forecasting.method import Forecasting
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
    is_of_links = level == "link" or settings.task == "link"
    if settings.new_only and not is_of_links:
        raise InputError("--new-only is for links")
    if level not in ("edge", "question") and not is_of_links:
        return Adaptation(settings, options, is_own)
    if settings.finetune or settings.encoder not in ("v1", "none"):
        asked = {"edge": "--edge-label", "question": "--database"}.get(level, "links")
        raise InputError(f"--encoder and --finetune cannot be used with {asked}: trees learn it")
    if settings.no_trees:
        raise InputError("--no-trees is for labels on nodes")
    if level == "question":
        return Forecasting(settings.stored(), options)
    return Boosting(settings.stored(), options, holds_out)
