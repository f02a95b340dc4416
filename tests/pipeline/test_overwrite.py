"""A kill leaves the old run or the new, and predictions.csv holds no formula."""

import csv
import io
import os
import shutil
from itertools import count

import numpy as np
import pandas as pd
import pytest

from allin_fast.errors import InputError
from allin_fast.pipeline import output
from allin_fast.pipeline.options import Options
from allin_fast.pipeline.safe_csv import write_csv

OLD = dict.fromkeys([output.MODEL, output.CSV, output.METRICS, output.EXPLANATION], b"old")
NEW = dict.fromkeys([output.MODEL, output.CSV, output.METRICS, output.REPORT], b"new")
KEPT = {"notes.txt": b"mine", output.ENCODER: b"an input"}


def in_sight(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def kills(folder, work):
    """Copies of the folder as a kill before each rename or removal would leave it."""
    copies, numbers = [], count()

    def copying(call):
        def run(*args, **options):
            copies.append(shutil.copytree(folder, f"{folder}-{next(numbers)}"))
            return call(*args, **options)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for name in "replace", "unlink", "rmdir":
            patch.setattr(os, name, copying(getattr(os, name)))
        work()
    return [folder.parent / copy for copy in copies]


@pytest.fixture
def killed(tmp_path):
    output.write(folder := tmp_path / "out", OLD | KEPT)
    copies = kills(folder, lambda: output.write(folder, NEW, [folder / output.ENCODER]))
    assert in_sight(folder) == NEW | KEPT and len(list(folder.iterdir())) == len(NEW | KEPT)
    return copies


def test_a_kill_never_leaves_a_mixture(killed):
    for folder in killed:
        files = in_sight(folder)
        assert {name: files.pop(name) for name in KEPT} == KEPT
        assert len(set(files.values())) <= 1
        assert files in (OLD, NEW) or output.MODEL not in files


def test_one_whole_run_is_there_for_the_next_reader(killed):
    for folder in killed:
        output.settle(folder)
    assert in_sight(killed[0]) == OLD | KEPT
    assert all(in_sight(folder) == NEW | KEPT for folder in killed[1:])


def test_the_reader_may_be_killed_too(killed):
    for folder in kills(killed[3], lambda: output.settle(killed[3])):
        output.settle(folder)
        assert in_sight(folder) == NEW | KEPT


def test_the_next_run_does_not_take_the_folder_for_empty(killed):
    for folder in killed:
        with pytest.raises(InputError, match="earlier run"), output.claimed(Options(out=folder)):
            pass
        with output.claimed(Options(out=folder, overwrite=True)):
            assert in_sight(folder) in (OLD | KEPT, NEW | KEPT)
        assert not list(folder.glob(".*"))


def test_a_folder_in_the_way_costs_no_old_file(tmp_path):
    output.write(tmp_path, OLD)
    (tmp_path / output.REPORT).mkdir()
    with pytest.raises(IsADirectoryError):
        output.write(tmp_path, NEW)
    (tmp_path / output.REPORT).rmdir()
    assert in_sight(tmp_path) == OLD and not list(tmp_path.glob(".*"))


def written(table):
    write_csv(table, file := io.BytesIO())
    return file.getvalue().decode()


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "label",
    ["=cmd()", " @cmd()", "a;=cmd()", "a\t+cmd()", 'a;"=cmd()"', "a;\t-cmd()", "a\n=x", "a,=x;=y"],
)
def test_no_cell_is_a_formula_however_the_file_is_split(label, delimiter, caplog):
    table = pd.DataFrame({"id": [label, "b"], "prediction": label, f"probability_{label}": 0.5})
    rows = csv.reader(io.StringIO(written(table), newline=""), delimiter=delimiter)
    assert not [cell for row in rows for cell in row if cell.lstrip(' \t"').startswith((*"=+-@",))]
    assert "would run" in caplog.text


def test_other_cells_come_back_as_they_were(caplog, monkeypatch):
    monkeypatch.setattr("allin_fast.pipeline.safe_csv._BATCH_ROWS", 2)
    table = pd.DataFrame(
        {"id": [-1, 2**62, 3], "p, 1": np.float32([0.1, np.nan, 1e-9]), "known": [True] * 3}
    ).assign(n=pd.array([1, None, 0], "Int64"), é=["a;b", None, '"\n'], signed=["-1.5", "a-b", ""])
    assert written(table).split("\r\n") == [
        'id,"p, 1",known,n,é,signed',
        '-1,0.1,True,1,"a;b",-1.5',
        "4611686018427387904,,True,,,a-b",
        '3,1e-9,True,0,"""\n",',
        "",
    ]
    assert written(table[:0]) == 'id,"p, 1",known,n,é,signed\r\n' and not caplog.text
