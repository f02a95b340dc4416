"""ALL-IN: graph learning on any node features, through fused covariance kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .adaptation.estimator import Transfer
    from .graph import Graph
    from .nn.conv import FusedCovarianceConv
    from .nn.model import AllIn
    from .operators import Operators
    from .tables.options import Tables

__all__ = ["AllIn", "FusedCovarianceConv", "Graph", "Operators", "Tables", "Transfer"]

# Imported on first use, so that a command's --help does not wait for torch.
_MODULES = {
    "AllIn": ".nn.model",
    "FusedCovarianceConv": ".nn.conv",
    "Graph": ".graph",
    "Operators": ".operators",
    "Tables": ".tables.options",
    "Transfer": ".adaptation.estimator",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
