"""The estimate of `transfer` beside a real peak."""

import subprocess
import sys

import pytest

SCRIPT = """
import re, sys
from pathlib import Path
from allin_fast import Transfer
from allin_fast.adaptation import memory
from allin_fast.data.synthetic import planted_graph

def resident(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

def start(needed, *_):
    global estimate, before
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    estimate, before = needed, resident("VmRSS")

memory.require_memory = start
dataset = planted_graph(nodes := int(sys.argv[1]), 5 * nodes, 16, 4)
data = dataset.graph.nodes.x, dataset.graph.edges.index
Transfer(device="cpu").fit(data, dataset.labels.y).predict(data)
print(estimate / (resident("VmHWM") - before))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")
@pytest.mark.parametrize("nodes", ["300", "3400"])
def test_the_estimate_is_within_a_factor_of_one_and_a_half(nodes):
    for _ in range(2):  # the first may compile kernels, which takes memory of its own
        done = subprocess.run([sys.executable, "-c", SCRIPT, nodes], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert 1 / 1.5 < float(done.stdout) < 1.5
