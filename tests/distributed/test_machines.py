"""Ranks on different machines: a network between them, different inputs, and the loss of one."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from processes import machines, torchrun

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
TRAIN = "--epochs 150 --eval-every 5 --lr 0.002"
SILENCE = 20  # seconds; it also limits the wait for the ranks to start

# Inside a new namespace that has no route out, joins it to a second one by a virtual cable.
TWO_NAMESPACES = """
set -e
unshare --net sleep 600 & far=$!
trap "kill $far" EXIT
while [ "$(readlink /proc/$far/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.1; done
there="nsenter --target $far --net"
ip link add cable type veth peer name cable netns $far
for step in "link set lo up" "link set cable up"; do ip $step; $there ip $step; done
ip address add 192.0.2.1/24 dev cable
$there ip address add 192.0.2.2/24 dev cable
launch="$0 -m torch.distributed.run --nnodes 2 --master-addr 192.0.2.1 --master-port 29500"
$there $launch --node-rank 1 "$@" & second=$!
$launch --node-rank 0 "$@"
wait $second
grep cable /proc/net/dev
"""


def train(folder, flags=TRAIN, graph="graph.npz"):
    paths = "--graph", folder / graph, "--out", folder / "shared"
    return ["-m", "allin_fast.train", *paths, "--device", "cpu", *flags.split()]


def agreement(folder, expected):
    actual = pd.read_parquet(folder / "shared/predictions.parquet")
    return (actual.prediction == expected.prediction).mean()


@pytest.mark.slow
def test_a_run_across_two_network_namespaces(command, tmp_path):
    isolated = ["unshare", "--map-root-user", "--net"]
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs unshare, nsenter and ip")
    if subprocess.run([*isolated, "ip", "link", "add", "type", "veth"]).returncode:
        pytest.skip("may not make network namespaces")
    expected = command("train", "--epochs 5")[1]
    done = subprocess.run(
        [*isolated, "sh", "-c", TWO_NAMESPACES, sys.executable, *train(tmp_path, "--epochs 5")],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "cable", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stderr
    assert agreement(tmp_path, expected) >= 0.995
    assert int(done.stdout.split("cable:")[1].split()[0]) > 10**5  # bytes received


@pytest.mark.parametrize(
    ("victim", "fate", "resuming"),
    [(1, signal.SIGKILL, 1), (0, signal.SIGKILL, 3), (1, signal.SIGSTOP, 1)],
    ids=["killed", "first killed", "silent"],
)
@pytest.mark.slow
def test_the_others_stop_when_a_rank_is_lost_and_the_run_resumes(
    command, tmp_path, victim, fate, resuming
):
    metrics, expected = command("train", TRAIN)
    words, survivor = train(tmp_path, f"{TRAIN} --checkpoint-every 0"), 1 - victim
    with machines(tmp_path, [words] * 2, ALLIN_RANK_TIMEOUT=str(SILENCE)) as ranks:
        while not (tmp_path / "shared/checkpoint.safetensors").exists():
            assert ranks[0].poll() is None, (tmp_path / "0.log").read_text()
            time.sleep(0.01)
        ranks[victim].send_signal(fate)
        assert ranks[survivor].wait(SILENCE + 30) == 1
    said = (tmp_path / f"{survivor}.log").read_text()
    assert "error: another process has died" in said and "Traceback" not in said
    assert not (tmp_path / "shared/predictions.csv").exists()

    done = torchrun(resuming, *train(tmp_path, f"{TRAIN} --resume"))
    assert "starts afresh" not in done.stderr
    assert agreement(tmp_path, expected) >= 0.995
    assert f"valid acc: {metrics['valid']:.4f}" in done.stdout


@pytest.mark.parametrize(
    ("flags", "graph", "cause"),
    [
        ("", "other.npz", "differ in the labels"),
        ("--lr 0.5", "graph.npz", "differ in --lr"),
        ("", "missing.npz", "missing.npz"),
    ],
)
@pytest.mark.slow
def test_every_rank_names_a_fault_on_one_machine(command, tmp_path, flags, graph, cause):
    command("train", "--epochs 1")
    arrays = dict(np.load(tmp_path / "graph.npz"))
    np.savez(tmp_path / "other.npz", **arrays | {"y": arrays["y"][::-1]})
    with machines(tmp_path, [train(tmp_path, ""), train(tmp_path, flags, graph)]) as ranks:
        assert [rank.wait(120) for rank in ranks] == [1, 1]
    for rank in range(2):
        said = (tmp_path / f"{rank}.log").read_text()
        assert cause in said and "Traceback" not in said


FAILING = """
from pathlib import Path
from allin_fast.distributed.launch import launched

def count_workers():
    names = Path("/proc/self/task").glob("*/comm")
    return sum("gloo" in name.read_text() for name in names)

try:
    with launched("cpu"):
        working = count_workers()
        raise ValueError
except ValueError:
    assert count_workers() < working
"""


@pytest.mark.slow
def test_a_failed_rank_ends_the_threads_of_its_last_trade(tmp_path):
    """Left running, they now and then abort the process as Python exits."""
    with machines(tmp_path, [["-c", FAILING]] * 2) as ranks:
        assert [rank.wait(120) for rank in ranks] == [0, 0], (tmp_path / "0.log").read_text()
