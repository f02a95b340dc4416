"""A run that stops loses nothing, and one that cannot fit never starts."""

import errno
import os
import re
import signal

import pytest
from commands import GRAPH
from conftest import slow
from folders import write_tu

from allin_fast.pipeline.checkpoint import Checkpoint

RUNS = {
    "nodes": ("train", "--epochs 6 --runs 2 --eval-every 2 --anneal --input-dropout 0.1"),
    "no input dropout": ("train", "--epochs 9 --lr 0.05"),
    "labels": ("train", "--epochs 9 --use-labels"),
    "sampled": ("train", "--epochs 5 --batch-size 70 --self-training 1 --use-labels"),
    "folds": ("train", "--dataset mutag --epochs 2 --batch-size 16 --num-layers 1"),
    "transfer": ("transfer", "--dataset mutag --encoder none"),
    "baseline": ("train", "--epochs 4 --baselines"),
    "pretrain": ("pretrain", "--sources @list.txt --steps 9 --redraw-every 3 --projection-dim 8"),
}


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts its background jobs with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def stop_at(monkeypatch, count, number=signal.SIGINT):
    """Returns the states that the run has kept."""
    keep, states = Checkpoint.keep, []

    def keep_and_stop(self, state, now=False):
        keep(self, state, now)
        states.append(state)
        if len(states) == count:
            signal.raise_signal(number)

    monkeypatch.setattr(Checkpoint, "keep", keep_and_stop)
    return states


def losses(state):
    return [loss for _, loss, _ in (state.get("current") or {}).get("curve", [])]


@pytest.mark.parametrize(
    "run", [run if run in ("nodes", "pretrain") else slow(run) for run in RUNS]
)
def test_a_resumed_run_equals_an_unbroken_one(command, tmp_path, monkeypatch, run):
    write_tu(tmp_path / "MUTAG/raw", "MUTAG")
    (tmp_path / "list.txt").write_text("graph.npz\nsynthetic")
    name, flags = RUNS[run]

    def results():
        files = "predictions.csv", "model.safetensors", "encoder.safetensors", "report.html"
        return [path.read_bytes() for file in files for path in (tmp_path / name).glob(file)]

    with monkeypatch.context() as patch:
        unbroken = stop_at(patch, None)
        command(name, flags)
    expected = results()
    (tmp_path / name).rename(tmp_path / "unbroken")
    for number in signal.SIGINT, signal.SIGTERM:
        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
            stop_at(patch, 4, number)
            command(name, f"{flags} --resume")
    rest = stop_at(monkeypatch, None)
    command(name, f"{flags} --resume")
    assert results() == expected and len(rest) == len(unbroken) - 8
    if name == "train":  # also in the trials that lose
        assert list(map(losses, rest)) == list(map(losses, unbroken[8:]))
    command(name, f"{flags} --resume")
    assert results() == expected and len(rest) == len(unbroken) - 8


def test_changes_are_named(command):
    command("train", "--epochs 2")
    with pytest.raises(SystemExit, match=r"--lr was auto, and is 0\.5; the labels changed$"):
        command("train", "--epochs 2 --lr 0.5 --resume", y=GRAPH.y.flip(0))


def test_another_metric_cannot_resume(command):
    command("transfer", "--encoder none")
    with pytest.raises(SystemExit, match="--metric was None, and is f1"):
        command("transfer", "--encoder none --metric f1 --resume")


def test_a_full_disk_leaves_the_last_checkpoint_whole(command, monkeypatch):
    expected, synced = command("train", "--epochs 5")[1], []

    def fsync(descriptor):
        synced.append(descriptor)
        if len(synced) > 2:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.raises(SystemExit, match=r"No space.*checkpoint\.safetensors"),
    ):
        patch.setattr(os, "fsync", fsync)
        command("train", "--epochs 5 --checkpoint-every 0")
    rest = stop_at(monkeypatch, None)
    assert command("train", "--epochs 5 --resume")[1].equals(expected)
    assert rest[0]["current"]["curve"][-1][0] == 3


def test_what_cannot_fit_is_refused_with_flags_that_do(command, monkeypatch):
    monkeypatch.setenv("ALLIN_MEMORY_GB", "0.02")
    with pytest.raises(SystemExit, match=r"needs about [\d,.]+ GB") as refusal:
        command("train", "--hidden-channels 100000")
    flags = re.search(r"fit with (.*?)\. ", str(refusal.value))[1]
    assert len(command("train", f"--epochs 1 {flags}")[1]) == 300
    monkeypatch.setenv("ALLIN_MEMORY_GB", "0.0001")  # too little even for streaming
    with pytest.raises(SystemExit, match="--encoder none"):
        command("transfer")
