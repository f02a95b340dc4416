"""Which method answers the question that `transfer` was asked."""

from ..adaptation.method import Adaptation
from ..adaptation.settings import TransferSettings
from ..edges.method import Boosting
from ..errors import InputError
from ..pipeline.method import Method
from ..pipeline.options import RunOptions


def transfer_method(
    settings: TransferSettings,
    options: RunOptions,
    is_own: bool,
    level: str,
    holds_out: bool = True,
) -> Method:
    """Trees for edges and links, and heads for the rest: also for links, given an encoder to use.

    `level` is that of the dataset as read. Unless it `holds_out` some, trees learn from every link.
    """
    asks_for_encoder = settings.finetune or settings.encoder not in ("v1", "none")
    if level == "edge" and asks_for_encoder:
        raise InputError(
            "--encoder and --finetune cannot be used with --edge-label: trees learn it"
        )
    if settings.no_trees and (level in ("edge", "link") or settings.task == "link"):
        raise InputError("--no-trees is for labels on nodes")
    if not asks_for_encoder and (level in ("edge", "link") or settings.task == "link"):
        return Boosting(settings.stored(), options, holds_out)
    return Adaptation(settings, options, is_own)
