"""What the groups and heads of `transfer` will need beyond the dataset, and whether they stream."""

from ..core.memory import fits_whole, require_memory
from ..data.graph_data import GraphData
from ..data.labels import Labels
from ..distributed.ranks import Ranks
from .features.extractor import CHUNKED_NODES, RANK, FeatureExtractor, wide_rank_for
from .heads.kernel import landmarks_for

_LIBRARIES = 90e6  # bytes, of the kernels and the trees, which load at their first use


def streaming(
    graph: GraphData, extractor: FeatureExtractor, outputs: int, ranks: Ranks
) -> Ranks | None:
    """For a graph as read: the ranks that stream it as shards, or None to hold it whole."""
    if graph.ptr is not None:
        return None
    needed = estimate(graph, extractor, outputs)
    fits = fits_whole(needed, None)
    if (hardware := extractor.hardware) is not None and hardware.device.type != "cpu":
        channels = 0 if extractor.encoder is None else extractor.encoder.out_channels
        fits &= fits_whole(max(needed, 4 * 13 * graph.num_nodes * channels), hardware.device)
    return graph.sharding(ranks) if fits else ranks


def count_outputs(labels: Labels) -> int:
    """Residuals spread beside values, so those count twice."""
    if labels.task == "classes":
        return len(labels.y.unique())
    return labels.y.shape[1] * (1 + (labels.task == "regression"))


def require_room(
    graph: GraphData,
    extractor: FeatureExtractor,
    outputs: int,
    finetune: bool,
    shard_for: Ranks | None,
) -> None:
    """For a graph as read, before anything is made of it."""
    advice = "Use --encoder none, or fewer features (--no-features, --ignore); or use `train`."
    needed = estimate(graph, extractor, outputs, finetune, shard_for)
    require_memory(needed, f"transfer to {graph.name}", advice)


def estimate(
    graph: GraphData,
    extractor: FeatureExtractor,
    outputs: int,
    finetune: bool = False,
    shard_for: Ranks | None = None,
) -> float:
    """In bytes. The constants count the matrices that are alive at the peak."""
    channels = 0 if extractor.encoder is None else extractor.encoder.out_channels
    features = 2 if graph.nodes.x is None else graph.nodes.x.shape[1]
    ways = 1 + extractor.is_directed
    cells = graph.num_nodes * features
    if (x := graph.nodes.x) is not None and x.is_sparse:  # entries have indices, in several copies
        cells = 30 * len(x.values())
    copies = 1 + len(graph.edges.relations) * ways  # each kind of edge brings its neighbours' means
    if copies > 1:  # the means may prove a bag of words, whose sparse form is made beside them
        features, cells = features * copies, cells * 2 * (copies + 1)
    rank, nodes = min(features, RANK), graph.num_nodes
    wide = min(features, wide_rank_for(max(1, features), graph.rows))
    wide *= wide > RANK
    groups = channels + rank * (4 + 2 * ways) + 3 * wide + 4 * ways * outputs
    landmarks = min(graph.rows, landmarks_for("node" if graph.ptr is None else "graph", graph.rows))
    held = min(graph.rows, 2**14) * (groups + 10 * rank + 3 * landmarks + 60 * outputs)
    held += 20 * max(landmarks, wide) ** 2
    held += 6 * features * max(wide, rank) * (features > RANK)  # the components, as they are found
    if graph.nodes.codes is not None:
        groups += outputs * len(graph.nodes.codes.sizes)
    if shard_for is not None:  # finished matrices wait in files
        widest = cells / max(1, nodes) + max(
            2 * channels + min(rank, 128), 4 * rank, 14 * ways * outputs
        )
        floats = nodes * widest / shard_for.world_size + held
        return _LIBRARIES + 4 * floats + 8 * graph.num_edges
    if graph.ptr is not None:  # nodes go through a chunk at a time
        floats = graph.rows * 3 * (2048 + 2 * channels + 6 * rank + outputs) + held
    else:
        is_chunked = nodes > CHUNKED_NODES and not finetune
        encoding = channels * (4 if is_chunked else 13 + 20 * finetune)
        floats = max(nodes * encoding, nodes * (groups + 2 * rank + 10 * ways * outputs) + held)
    return _LIBRARIES + 4 * (floats + cells) + 150 * graph.num_edges
