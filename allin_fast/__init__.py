"""ALL-IN: graph learning on any node features, through fused covariance kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .migrations import names as _names

if TYPE_CHECKING:
    from .api.inputs import PublicDataset
    from .api.on_nodes import NodeClassifier, NodeRegressor
    from .api.served import Served
    from .api.trainer import Trainer
    from .api.transfer import Transfer
    from .data.tables.options import Tables
    from .graph.graph import Graph
    from .nn.conv import FusedCovarianceConv
    from .nn.model import AllIn
    from .operators.operators import Operators

__all__ = [
    "AllIn",
    "FusedCovarianceConv",
    "Graph",
    "NodeClassifier",
    "NodeRegressor",
    "Operators",
    "PublicDataset",
    "Served",
    "Tables",
    "Trainer",
    "Transfer",
]

# Imported on first use, so that a command's --help does not wait for torch.
_MODULES = {
    "AllIn": ".nn.model",
    "FusedCovarianceConv": ".nn.conv",
    "Graph": ".graph.graph",
    "NodeClassifier": ".api.on_nodes",
    "NodeRegressor": ".api.on_nodes",
    "Operators": ".operators.operators",
    "PublicDataset": ".api.inputs",
    "Served": ".api.served",
    "Tables": ".data.tables.options",
    "Trainer": ".api.trainer",
    "Transfer": ".api.transfer",
}

_names.install()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
