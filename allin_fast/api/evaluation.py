"""The scores of `transfer`, for an estimator, with no files."""

from typing import Any

from ..adaptation.method import Adaptation
from ..adaptation.settings import TransferSettings
from ..data.dataset import Dataset
from ..pipeline.fits import fit_with_baseline, needs_refit, runs_of
from ..pipeline.hardware import Hardware
from ..pipeline.method import RunContext
from ..pipeline.options import RunOptions
from ..pipeline.summary import Scores, summary


def evaluate(dataset: Dataset, *, encoder: Any, finetune: bool, task: Any, **others: Any) -> Scores:
    """The arguments are those of `Transfer`."""
    options = RunOptions(**others)
    method = Adaptation(TransferSettings(encoder, finetune, task), options, is_own=True)
    context, refitted = (
        RunContext(Hardware.of(options.device)),
        dataset if needs_refit(dataset, options) else None,
    )
    done = fit_with_baseline(method, dataset, refitted, options, context, {}, lambda *_: None)
    return summary(list(runs_of(method, dataset, options)), done, options, dataset.num_edges > 0)
