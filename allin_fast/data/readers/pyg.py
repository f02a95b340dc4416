"""PyTorch Geometric's datasets, parsed afresh from their raw files.

PyG's own cache ignores changed files, and its downloads delete folders, so neither touches --root.
"""

import io
from contextlib import redirect_stderr
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from ...errors import InputError
from ..dataset import Dataset
from ..graph_data import Edges, GraphData, Nodes
from ..labels import Labels, Split
from .arrays import splits_from_masks
from .download import download


class Source(NamedTuple):
    loader: str  # a class in torch_geometric.datasets
    size: tuple[int, int] | None = None  # nodes and edges, to notice a truncated file
    metric: str = "acc"


_TU = "MUTAG PROTEINS IMDB-BINARY IMDB-MULTI MSRC_21 Cuneiform ENZYMES NCI1 DD COLLAB REDDIT-BINARY"
SOURCES = {
    "Cora": Source("Planetoid", (2708, 10_556)),
    "CiteSeer": Source("Planetoid", (3327, 9104)),
    "PubMed": Source("Planetoid"),
    "chameleon": Source("WikipediaNetwork", (2277, 36_101)),
    "Actor": Source("Actor", (7600, 30_019)),
    "texas": Source("WebKB", (183, 325)),
    "minesweeper": Source("HeterophilousGraphDataset", (10_000, 78_804), "rocauc"),
    "Photo": Source("Amazon", (7650, 238_162)),
    "CS": Source("Coauthor", (18_333, 163_788)),
    "usa": Source("Airports", (1190, 13_599)),
    "ZINC": Source("ZINC", metric="mae"),
    **{name: Source("TUDataset") for name in _TU.split()},
}


def read_pyg(name: str, root: Path, with_features: bool) -> Dataset:
    source = SOURCES.get(name, Source("TUDataset"))
    if source.loader == "ZINC":
        return _read_zinc(root, with_features)
    if source.loader == "TUDataset":
        graphs = _open(
            "TUDataset", root, [{"name": name, "use_node_attr": True, "use_edge_attr": True}]
        )
        return _from_graphs(name, list(graphs[0]), with_features, folds=10)
    arguments = (root / name, [{}]) if name == "Actor" else (root, [{"name": name}])
    data = _open(source.loader, *arguments)[0][0]
    if source.size not in (None, size := (data.num_nodes, data.num_edges)):
        raise InputError(
            f"{root / name} has {size[0]} nodes and {size[1]} edges, not the published "
            f"{source.size}: a raw file was truncated or changed"
        )
    masks = [data[key] for key in ("train_mask", "val_mask", "test_mask") if key in data]
    # PyG gives the airports one-hot ids, which are no features.
    x = data.x if with_features and source.loader != "Airports" else None
    labels = Labels(data.y, splits=splits_from_masks(*masks) if masks else [])
    if source.metric == "rocauc":
        labels = Labels(data.y.float()[:, None], "binary", "rocauc", labels.splits)
    return Dataset(GraphData(name, Nodes(data.num_nodes, x), Edges(data.edge_index)), labels)


def _read_zinc(root: Path, with_features: bool) -> Dataset:
    variants = [{"subset": True, "split": part} for part in ("train", "val", "test")]
    parts = _open("ZINC", root / "ZINC", variants)
    graphs = [graph for part in parts for graph in part]
    split = Split._make(torch.arange(len(graphs)).split([len(part) for part in parts]))
    return _from_graphs("ZINC", graphs, with_features, splits=[split])


def _from_graphs(name: str, graphs: list[Any], with_features: bool, **splitting: Any) -> Dataset:
    from torch_geometric.data import Batch

    data = Batch.from_data_list(graphs)
    x, edge_attr = (
        None if values is None or not with_features else values.reshape(len(values), -1)
        for values in (data.x, data.edge_attr)
    )
    nodes, edges = Nodes(data.num_nodes, x), Edges(data.edge_index, attr=edge_attr)
    labels = Labels(data.y, **splitting)
    if data.y.is_floating_point():
        labels = Labels(data.y.reshape(len(graphs), -1), "regression", "mae", **splitting)
    return Dataset(GraphData(name, nodes, edges, data.ptr), labels)


def _open(loader: str, root: Path, variants: list[dict[str, Any]]) -> list[Any]:
    from torch_geometric import datasets

    with TemporaryDirectory() as processed:

        class Careful(getattr(datasets, loader)):  # type: ignore[misc]
            processed_dir = processed

            def download(self) -> None:
                _download_if_absent(loader, self)

            def process(self) -> None:
                try:
                    with redirect_stderr(io.StringIO()):
                        super().process()
                except Exception as error:  # each of PyG's parsers fails in its own way
                    raise InputError(
                        f"a file in {self.raw_dir} is truncated or damaged: {error!r}"
                    ) from error

            def _process(self) -> None:
                if not any(Path(processed).iterdir()):
                    self.process()

        return [Careful(str(root), **variant) for variant in variants]


def _download_if_absent(loader: str, dataset: Any) -> None:
    raw = Path(dataset.raw_dir)
    if any(raw.iterdir()):
        missing = next(path for path in dataset.raw_paths if not Path(path).exists())
        raise InputError(f"{missing} is missing. Move {raw} away to download anew.")
    by_hand = f"You can also put the dataset's files, unzipped, into {raw} yourself."
    download(_urls(loader, dataset), raw, by_hand)


def _urls(loader: str, dataset: Any) -> list[str]:
    """PyG's own downloads do not retry, and some ignore proxies or certificates."""
    files = [Path(path).name for path in dataset.raw_paths]
    match loader:
        case "TUDataset":
            return [f"{dataset.url}/{dataset.name}.zip"]
        case "ZINC":
            return [dataset.url, *map(dataset.split_url.format, ("train", "val", "test"))]
        case "Airports":
            return [url.format(dataset.name) for url in (dataset.edge_url, dataset.label_url)]
        case "WikipediaNetwork" | "WebKB" | "Actor":
            base = dataset.processed_url if loader == "WikipediaNetwork" else dataset.url
            graph = f"{base}/new_data/{'film' if loader == 'Actor' else dataset.name}"
            return [f"{graph if i < 2 else base + '/splits'}/{f}" for i, f in enumerate(files)]
    return [f"{dataset.url.rstrip('/')}/{file}" for file in files]
