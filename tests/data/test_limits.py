"""Files past a limit are refused in plain words, and those within the limits are read."""

import bz2
import csv
import gzip
import json
import os
import re
import subprocess
import sys
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.lib import format as npy

from allin_fast.data.readers.npz import read_npz
from allin_fast.data.tables.files import open_table
from allin_fast.errors import InputError

MB, MATRIX = 10**6, "%%MatrixMarket matrix coordinate pattern general\n"
# After its imports, the process may take 1 GB more, and believes that 2 GB are free.
CAPPED = """
import json, resource, sys
from pathlib import Path
import psutil, pyarrow, scipy.io
from allin_fast.data.readers.npz import read_npz
from allin_fast.data.tables.files import open_table
from allin_fast.data.tables.graph_files import is_graph_file, read_graph_file
from allin_fast.errors import InputError

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30,) * 2)
found = {}
for path in Path(sys.argv[1]).iterdir():
    try:
        if path.suffix == ".npz":
            read_npz(path, True)
        elif is_graph_file(path):
            read_graph_file(path)
        else:
            open_table(path, "nodes", {"id"}, ["utf-8"])
    except InputError as error:
        found[path.name] = str(error)
print(json.dumps(found))
"""


def array_file(shape, megabytes=0):
    def write(path):
        with ZipFile(path, "w", ZIP_DEFLATED) as archive, archive.open("x.npy", "w") as file:
            npy.write_array_header_1_0(
                file, {"descr": "|i1", "fortran_order": False, "shape": shape}
            )
            for _ in range(megabytes):
                file.write(bytes(MB))

    return write


def workbook_bomb(path):
    openpyxl.Workbook().save(path)
    with ZipFile(path, "a", ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b"<si/>" * 10 * MB)


def wide_workbook(path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1"] = "id", "far"
    for row in range(2, 10_000):
        book.active.cell(row, 1, row)
    book.save(path)


def constant_parquet(path):
    table = pa.table({"id": np.zeros(5 * MB, np.int64)})
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(20):
            writer.write_table(table)


def text(content):
    return lambda path: path.write_text(content())


def packed(codec, count):
    return lambda path: path.write_bytes(codec.compress(b"0,0\n" * 2 * MB) * count)


PAST = {
    "nodes.mtx": (text(lambda: f"{MATRIX}10000000 10000000 2\n1 2\n2 3\n"), "1,000,000 nodes"),
    "entries.mtx": (text(lambda: f"{MATRIX}9 9 10000000000\n1 2\n"), "claims 10,000,000,000"),
    "columns.npz": (array_file((3, 10**12)), "limit is 100,000,000"),
    "no rows.npz": (array_file((0, 10**12)), "limit is 100,000,000"),
    "no columns.npz": (array_file((10**12, 0)), "GB is free"),
    "short.npz": (array_file((10**6, 10**6)), "holds less"),
    "zeros.npz": (array_file((MB, 250), 250), "GB is free.*x_data"),
    "5 GB.csv.gz": (packed(gzip, 625), "limit of 4 GB|GB is free"),
    "5 GB.graphml.gz": (packed(gzip, 625), "limit of 4 GB|GB is free"),
    "ratio.csv.bz2": (packed(bz2, 20), "2,000 times"),
    "cell.csv": (text(lambda: f"id,a\n1,b\n2,{'x' * 40 * MB}\n"), "line 3.*16 MB"),
    "lines.csv": (text(lambda: 'id,a\n1,"' + "abcdefg\n" * 5 * MB + '"\n'), "line 2.*16 MB"),
    "columns.csv": (text(lambda: "id" + ",a" * 2 * MB + "\n"), "1,000,000 columns"),
    "bomb.xlsx": (workbook_bomb, "100 times"),
    "wide.xlsx": (wide_workbook, "GB is free"),
    "constant.parquet": (constant_parquet, "GB is free"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("past")
    for name, (write, _) in PAST.items():
        write(folder / name)
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "ALLIN_MEMORY_GB": "2"}
    env |= {"ARROW_DEFAULT_MEMORY_POOL": "system"}  # the others reserve addresses by the gigabyte
    run = subprocess.run([sys.executable, "-c", CAPPED, folder], env=env, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    return json.loads(run.stdout)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize("name", PAST)
def test_a_file_past_a_limit_is_refused_under_a_cap_on_memory(refusals, name):
    assert re.search(f"{name}.*({PAST[name][1]})", refusals[name])


def test_the_limit_on_unpacking_holds_whatever_memory_is_free(tmp_path, monkeypatch):
    monkeypatch.setenv("ALLIN_MEMORY_GB", "1000")
    packed(gzip, 625)(tmp_path / "a.csv.gz")
    with pytest.raises(InputError, match=r"limit of 4 GB.*unpack it first"):
        open_table(tmp_path / "a.csv.gz", "nodes", {"id"}, ["utf-8"])


@pytest.mark.parametrize("role", ["nodes", "edges"])
@pytest.mark.parametrize("delimiter", ",\t ")
@pytest.mark.parametrize("piece", ["1", "1.", "np."])
def test_a_cell_of_a_megabyte_is_read(tmp_path, role, delimiter, piece):
    """A pattern that is quadratic in a line's length would take hours."""
    cell, limit = piece * (MB // len(piece)) + "x", csv.field_size_limit()
    rows = ["source", "target", cell], ["1", "2", cell], ["2", "3", "4"]
    (tmp_path / "a.txt").write_text("".join(delimiter.join(row) + "\n" for row in rows))
    table = open_table(tmp_path / "a.txt", role, {"source"}, ["utf-8"])
    assert table.text(cell).tolist() == [cell, "4"] and csv.field_size_limit() == limit


def test_a_megabyte_of_spaces_is_one_delimiter(tmp_path):
    (tmp_path / "a.txt").write_text(f"1{' ' * MB}2\n2 3\n")
    table = open_table(tmp_path / "a.txt", "edges", {"source", "target"}, ["utf-8"])
    assert table.text("target").tolist() == ["2", "3"]


SPARSE = {"x_data": [1.0, 2.0], "x_indices": [4, 0], "x_indptr": [0, 1, 2], "x_shape": [2, 5]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x_indices": [5, 0]}, "no valid CSR"),
        ({"x_indices": [-1, 0]}, "no valid CSR"),
        ({"x_indices": [2**32, 0]}, "no valid CSR"),
        ({"x_indices": [0]}, "no valid CSR"),
        ({"x_indices": [0.5, 0]}, "list of integers"),
        ({"x_indptr": [0, 3, 2]}, "must rise"),
        ({"x_indptr": [0, 1, 1]}, "must rise"),
        ({"x_indptr": [1, 1, 2]}, "no valid CSR"),
        ({"x_shape": [10**12, 5]}, "one longer"),
        ({"x_shape": [2, 10**12]}, "limit is 100,000,000"),
        ({"x_shape": [2, -5]}, "no valid CSR"),
        ({"x_shape": None}, "needs x_shape"),
        ({"x": [1, 2]}, "both x and"),
    ],
)
def test_damaged_sparse_features_are_refused(tmp_path, changes, message):
    arrays = {name: each for name, each in (SPARSE | changes).items() if each is not None}
    np.savez(tmp_path / "a.npz", edge_index=[[0], [1]], y=[0, 1], **arrays)
    with pytest.raises(InputError, match=message):
        read_npz(tmp_path / "a.npz", True)


def test_the_categories_and_lists_of_polars_are_read():
    """This sets the floor for pyarrow."""
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"kind": pl.Series(["a", None], dtype=pl.Categorical)})
    frame = frame.with_columns(tags=pl.Series([["x", "y"], ["z"]]), n=pl.Series([2**62 + 1, None]))
    table = open_table(frame, "nodes", set(), [])
    cells = [table.text(name).tolist() for name in ("kind", "tags", "n")]
    assert cells == [["a", ""], ["x|y", "z"], [str(2**62 + 1), ""]]
