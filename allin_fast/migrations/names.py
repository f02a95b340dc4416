"""The modules that released pickles name and that are gone. Each is made when it is imported."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

_PREFIX, _PRECOMPUTED = "allin_fast.", "nn.precomputed.Precomputed"


class _Row(tuple):
    """Stands for a named tuple, whose fields `pickles` knows."""

    def __new__(cls, *fields: Any) -> "_Row":
        return super().__new__(cls, fields)


class _Mixer:
    """One class held all three forms of a layer. This becomes the form that its state shows."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        gated = "Shared" if state.pop("is_shared", False) else "Summed"
        has_gates = state["_parameters"].get("gates") is not None
        self.__class__ = _found("nn.forms." + (gated if has_gates else "Concatenated"))
        self.__setstate__(state)


# Each old module's classes: the place of the successor, or a class that holds the state.
_MODULES: dict[str, dict[str, str | type]] = {
    "adaptation.estimator": {"Transfer": "api.transfer.Transfer"},
    "adaptation.fitted": {"Fitted": SimpleNamespace},
    "adaptation.heads.forest": {"Forest": _Row},
    "adaptation.heads.ridge": {"Head": _Row},
    "adaptation.ridge": {"Head": _Row},
    "adaptation.viewer": {"Viewer": SimpleNamespace},
    "batching": {"Batching": "graph.batching.Batching"},
    "data.features": {"Inputs": SimpleNamespace, "Scaling": "data.scaling.Scaling"},
    "nn.design": {"Design": "nn.config.EncoderConfig"},
    "nn.mixer": {"Mixer": _Mixer, "Folded": _PRECOMPUTED, "Precomputed": _PRECOMPUTED},
    "sparse": {"SparseMatrix": "ops.sparse.SparseMatrix"},
    "tables": {},  # a package
    "tables.options": {"Tables": "data.tables.options.Tables"},
    "training.targets": {"Targets": SimpleNamespace},
}


class _ReleasedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or (old := name.removeprefix(_PREFIX)) not in _MODULES:
            return None
        return ModuleSpec(name, self, is_package=not _MODULES[old])

    def exec_module(self, module: ModuleType) -> None:
        for name, new in _MODULES[module.__name__.removeprefix(_PREFIX)].items():
            vars(module)[name] = _found(new) if isinstance(new, str) else new


def _found(place: str) -> type:
    module, _, name = place.rpartition(".")
    return getattr(import_module(_PREFIX + module), name)


def install() -> None:
    sys.meta_path.append(_ReleasedModules())
