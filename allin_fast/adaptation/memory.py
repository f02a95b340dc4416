"""What the groups and heads of `transfer` will need beyond the dataset, and whether they stream."""

from ..core.memory import fits_whole, require_memory
from ..data.dataset import Dataset
from ..distributed.ranks import Ranks
from .features.extractor import CHUNKED_NODES, RANK, WIDE_RANK, FeatureExtractor
from .heads.ridge import landmarks_for

_LIBRARIES = 90e6  # bytes, of the kernels and the trees, which load at their first use


def streaming(
    dataset: Dataset, extractor: FeatureExtractor, outputs: int, ranks: Ranks
) -> Ranks | None:
    """For a dataset as read: the ranks that stream it as shards, or None to hold it whole."""
    if dataset.level != "node":
        return None
    needed = estimate(dataset, extractor, outputs)
    fits = fits_whole(needed, None)
    if (hardware := extractor.hardware) is not None and hardware.device.type != "cpu":
        channels = 0 if extractor.encoder is None else extractor.encoder.out_channels
        fits &= fits_whole(max(needed, 4 * 13 * dataset.num_nodes * channels), hardware.device)
    return dataset.sharing(ranks) if fits else ranks


def count_outputs(dataset: Dataset) -> int:
    return len(dataset.y.unique()) if dataset.task == "classes" else dataset.y.shape[1]


def require_room(
    dataset: Dataset, extractor: FeatureExtractor, finetune: bool, shard_for: Ranks | None
) -> None:
    """For a dataset as read, before anything is made of it."""
    advice = "Use --encoder none, or fewer features (--no-features, --ignore); or use `train`."
    needed = estimate(dataset, extractor, count_outputs(dataset), finetune, shard_for)
    require_memory(needed, f"transfer to {dataset.name}", advice)


def estimate(
    dataset: Dataset,
    extractor: FeatureExtractor,
    outputs: int,
    finetune: bool = False,
    shard_for: Ranks | None = None,
) -> float:
    """In bytes. The constants count the matrices that are alive at the peak."""
    channels = 0 if extractor.encoder is None else extractor.encoder.out_channels
    features, ways = 2 if dataset.x is None else dataset.x.shape[1], 1 + extractor.is_directed
    rank, nodes = min(features, RANK), dataset.num_nodes
    wide = min(features, WIDE_RANK) * (features > RANK and dataset.rows >= WIDE_RANK)
    outputs *= 1 + (dataset.task == "regression")  # residuals spread beside the values
    groups = channels + rank * (4 + 2 * ways) + 3 * wide + 4 * ways * outputs
    landmarks = min(dataset.rows, landmarks_for(dataset.level, dataset.rows))
    held = min(dataset.rows, 2**14) * (groups + 10 * rank + 3 * landmarks + 40 * outputs)
    held += 20 * max(landmarks, wide) ** 2
    if shard_for is not None:  # finished matrices wait in files
        widest = features + max(2 * channels + min(rank, 128), 4 * rank, 14 * ways * outputs)
        floats = nodes * widest / shard_for.world_size + held
        return _LIBRARIES + 4 * floats + 8 * dataset.num_edges
    if dataset.level == "graph":  # nodes go through a chunk at a time
        floats = dataset.rows * 3 * (2048 + 2 * channels + 6 * rank + outputs) + held
    else:
        is_chunked = nodes > CHUNKED_NODES and not finetune
        encoding = channels * (4 if is_chunked else 13 + 20 * finetune)
        floats = max(nodes * encoding, nodes * (groups + 2 * rank + 10 * ways * outputs) + held)
        if dataset.level == "link":
            floats += 1024 * nodes + 3 * 100 * dataset.rows
    return _LIBRARIES + 4 * (floats + nodes * features) + 150 * dataset.num_edges
