"""What the views and heads of `transfer` will need, beyond the dataset."""

from ..data.dataset import Dataset
from ..limits import require_memory
from .viewer import RANK, Viewer


def require_room(dataset: Dataset, viewer: Viewer, finetune: bool) -> None:
    """The constants count the matrices that are alive at the peak."""
    assert dataset.x is not None
    channels = 0 if viewer.encoder is None else viewer.encoder.out_channels
    rank = min(dataset.x.shape[1], RANK)
    outputs = len(dataset.y.unique()) if dataset.task == "classes" else dataset.y.shape[1]
    if dataset.level == "graph":  # nodes go through a chunk at a time
        floats = dataset.rows * 3 * (2048 + 2 * channels + 6 * min(rank, 256) + outputs)
    else:
        views = channels + rank * (10 + 2 * viewer.is_directed) + 12 * outputs
        views += 1024 * (dataset.level == "link")
        floats = dataset.num_nodes * max(views, channels * (13 + 20 * finetune))
    advice = "Use --encoder none, or fewer features (--no-features, --ignore); or use `train`."
    require_memory(
        4 * floats + 48 * dataset.edge_index.numel(), f"transfer to {dataset.name}", advice
    )
