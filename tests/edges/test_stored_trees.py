"""Trees read features by their place, so what each one means is part of the file's format."""

from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).parents[1] / "fixtures/edges-1"


@pytest.mark.parametrize("name", ["links", "labels"])
def test_a_model_of_format_1_predicts_as_it_did(command, name):
    data = f"--edges {FOLDER}/edges.csv --pairs {FOLDER}/pairs.csv"
    found = command("predict", f"--model {FOLDER / name} {data}")
    expected = pd.read_csv(FOLDER / name / "predictions.csv")
    ratios = found.iloc[:, -1] / expected.iloc[:, -1]
    # Another processor's rounding may carry a few features across a tree's threshold.
    assert ratios.between(0.9999, 1.0001).mean() > 0.9 and expected.iloc[:, -1].nunique() > 10
