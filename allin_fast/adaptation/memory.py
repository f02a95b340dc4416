"""What the groups and heads of `transfer` will need beyond the dataset, and whether they stream."""

from ..core.memory import fits_whole, require_memory
from ..data.dataset import Dataset
from ..distributed.ranks import Ranks
from .features.extractor import RANK, FeatureExtractor


def streaming(
    dataset: Dataset, extractor: FeatureExtractor, outputs: int, ranks: Ranks
) -> Ranks | None:
    """For a dataset as read: the ranks that stream it as shards, or None to hold it whole."""
    if dataset.level != "node":
        return None
    fits = fits_whole(_estimate(dataset, extractor, outputs, False), None)
    if (encoder := extractor.encoder) is not None:
        on_gpu = 4 * 13 * dataset.num_nodes * encoder.out_channels + 96 * dataset.num_edges
        fits &= fits_whole(on_gpu, encoder.projection_seed.device)
    return dataset.sharing(ranks) if fits else ranks


def count_outputs(dataset: Dataset) -> int:
    return len(dataset.y.unique()) if dataset.task == "classes" else dataset.y.shape[1]


def require_room(dataset: Dataset, extractor: FeatureExtractor, finetune: bool) -> None:
    advice = "Use --encoder none, or fewer features (--no-features, --ignore); or use `train`."
    needed = _estimate(dataset, extractor, count_outputs(dataset), finetune)
    require_memory(needed, f"transfer to {dataset.name}", advice)


def _estimate(dataset: Dataset, extractor: FeatureExtractor, outputs: int, finetune: bool) -> float:
    """In bytes. The constants count the matrices that are alive at the peak."""
    channels = 0 if extractor.encoder is None else extractor.encoder.out_channels
    rank = 2 if dataset.x is None else min(dataset.x.shape[1], RANK)
    if dataset.shard is not None:  # finished matrices wait in files
        widest = max(
            2 * channels + min(rank, 128), 4 * rank, 12 * outputs * (1 + extractor.is_directed)
        )
        return 4 * dataset.shard.num_nodes * widest + 8 * dataset.num_edges
    if dataset.level == "graph":  # nodes go through a chunk at a time
        floats = dataset.rows * 3 * (2048 + 2 * channels + 6 * min(rank, 256) + outputs)
    else:
        groups = channels + rank * (10 + 2 * extractor.is_directed) + 12 * outputs
        groups += 1024 * (dataset.level == "link")
        floats = dataset.num_nodes * max(groups, channels * (13 + 20 * finetune))
    return 4 * floats + 96 * dataset.num_edges
