"""The modules and classes that released pickles name, and where each of them is now.

An old module is made when it is first imported. A renamed attribute is the business of its class's
`__setstate__`.
"""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

# None marks one that has no successor.
_MODULES = {
    "adaptation.estimator": "api.transfer",
    "adaptation.fitted": "adaptation.model",
    "adaptation.ridge": "adaptation.heads.ridge",
    "adaptation.viewer": "adaptation.features.extractor",
    "batching": "graph.batching",
    "data.features": "data.preprocessing",
    "nn.design": "nn.config",
    "nn.mixer": "nn.precomputed",  # which also has the forms' base class
    "sparse": "ops.sparse",
    "tables": None,
    "tables.options": "data.tables.options",
    "training.targets": None,
}
_CLASSES = {
    "Design": "EncoderConfig",
    "Fitted": "TransferModel",
    "Folded": "Precomputed",
    "Inputs": "Preprocessor",
    "Mixer": "Form",
    "Viewer": "FeatureExtractor",
}
_PREFIX = f"{__package__}."


class _ReleasedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or (old := name.removeprefix(_PREFIX)) not in _MODULES:
            return None
        return ModuleSpec(name, self, is_package=_MODULES[old] is None)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__.endswith("targets"):  # TransferModel turns these fields into a Task
            vars(module)["Targets"] = SimpleNamespace
        elif (new := _MODULES[module.__name__.removeprefix(_PREFIX)]) is not None:
            found = {n: v for n, v in vars(import_module(_PREFIX + new)).items() if n[:2] != "__"}
            vars(module).update(
                found, **{old: found[n] for old, n in _CLASSES.items() if n in found}
            )


def install() -> None:
    sys.meta_path.append(_ReleasedModules())
