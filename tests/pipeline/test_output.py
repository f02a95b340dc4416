"""The --out folder: what --overwrite removes and spares, and how tables are written."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from allin_fast.pipeline import output
from allin_fast.pipeline.options import Options
from allin_fast.pipeline.prediction_files import table_files


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.fixture
def run(command, tmp_path):
    command("train", "--epochs 1")
    (tmp_path / "train/notes.txt").write_text("mine")
    return tmp_path / "train"


def test_overwrite_removes_the_rest_of_the_old_run(command, run):
    shutil.copytree(run, run.with_name("embed"))
    command("embed")
    assert names(run.with_name("embed")) == {"embeddings.npz", "notes.txt"}


def test_the_model_that_predict_reads_is_spared(command, run):
    shutil.copytree(run, folder := run.with_name("predict"))
    command("predict", "--model @predict")
    assert names(folder) == names(run)
    command("predict", "--model @train")
    assert names(folder) == {"predictions.csv", "predictions.parquet", "notes.txt"}


def test_the_encoder_that_transfer_reads_is_spared(command, tmp_path):
    command("pretrain", "--graph @graph.npz --steps 1").rename(tmp_path / "transfer")
    command("transfer", "--encoder @transfer")
    assert {"encoder.safetensors", "model.safetensors"} <= names(tmp_path / "transfer")


def test_a_command_runs_outside_the_main_thread(command):
    with ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(command, "train", "--epochs 1").result()[1]) == 300


def test_a_second_run_into_one_folder_is_refused(command, tmp_path):
    with (
        output.claimed(Options(out=tmp_path / "train")),
        pytest.raises(SystemExit, match="another run"),
    ):
        command("train", "--epochs 1")
    assert not (tmp_path / "train").exists()


def test_a_cell_in_quotes_changes_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("allin_fast.pipeline.safe_csv._BATCH_ROWS", 2)
    numbers = pd.DataFrame(
        {"id": [-1, 2**62, 3], "p, 1": np.float32([0.1, np.nan, 1e-9]), "q": [1.0, -2.5, np.inf]}
    ).assign(
        prediction=pd.array([1, None, 0], "Int64"), known=[True, False, True], é=["é", None, ""]
    )
    lines = []
    for table in numbers, numbers.assign(text='"'):
        output.write(tmp_path, table_files(table))
        lines.append((tmp_path / "predictions.csv").read_bytes().split(b"\r\n")[:-1])
    assert lines[0] == [line.rpartition(b",")[0] for line in lines[1]]
    assert lines[0][2] == b"4611686018427387904,,-2.5,,False,"
