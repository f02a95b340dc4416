"""The examples in the public classes' docstrings run, and give what they show."""

import doctest
import inspect

import pandas as pd
import pytest
import torch
from helpers import ring
from torch_geometric.data import Data

import allin_fast

PUBLIC = {name: getattr(allin_fast, name) for name in allin_fast.__all__}
METHODS = {
    "AllIn": "forward prepare redraw from_pretrained",
    "FusedCovarianceConv": "forward redraw",
    "Graph": "to",
    "NodeClassifier": "",
    "NodeRegressor": "",
    "Operators": "adjacency covariance edge_covariance redraw to",
    "PublicDataset": "",
    "Served": "predict_table recommend add refresh save load",
    "Tables": "",
    "Trainer": "transform",
    "Transfer": "fit predict predict_table predict_proba transform fit_transform save load "
    "run score explain report recommend serve",
}
WITHOUT_ARGUMENTS = "Transfer.report", "Served", "Served.refresh"
NAMES = [*PUBLIC, *(f"{name}.{method}" for name in PUBLIC for method in METHODS[name].split())]


@pytest.mark.parametrize("name", NAMES)
def test_example(name, tmp_path):
    owner, _, method = name.partition(".")
    text = inspect.getdoc(getattr(PUBLIC[owner], method) if method else PUBLIC[owner])
    y, edge_index = torch.arange(30) % 2, ring(30)
    x = torch.randn(30, 8) + 5 * y[:, None]
    names = {"x": x, "h": torch.randn(30, 4), "edge_index": edge_index, "folder": tmp_path}
    names |= {"graph": allin_fast.Graph(edge_index, 30), "data": Data(x, edge_index, y=y)}
    names |= {"torch": torch, "pd": pd, **PUBLIC}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert ("Args:" in text or name in WITHOUT_ARGUMENTS) and attempted and not failed
