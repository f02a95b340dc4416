"""predictions.csv, which is safe to open in a spreadsheet, and the exact predictions.parquet."""

from functools import partial

import pandas as pd

from ..migrations.files import FORMATS
from .output import CSV, PARQUET, Files
from .safe_csv import write_csv


def table_files(exact: pd.DataFrame) -> Files:
    exact.attrs["format"] = FORMATS["predictions"]
    repeating = list(exact.select_dtypes(exclude="floating"))  # a dictionary of floats only costs
    write_parquet = partial(exact.to_parquet, index=False, use_dictionary=repeating)
    return {CSV: partial(write_csv, exact), PARQUET: write_parquet}
