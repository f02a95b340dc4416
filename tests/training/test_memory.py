"""The estimate of `train` beside a real peak."""

import subprocess
import sys

import pytest

SCRIPT = """
import re, sys
from dataclasses import replace
from pathlib import Path
import torch
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.splits import splits_of_run
from allin_fast.data.synthetic import planted_graph
from allin_fast.pipeline.hardware import Hardware
from allin_fast.pipeline.method import RunContext
from allin_fast.tasks.task import Task
from allin_fast.training import recipes
from allin_fast.training.loop import Execution
from allin_fast.training.memory import estimate
from allin_fast.training.search import Fitting, Search

def resident(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

for nodes in 500, 80_000:  # the first loads the kernels
    dataset = planted_graph(nodes, 7 * nodes, 128, 40)
    dataset = replace(dataset, graph=Preprocessor()(dataset.graph))
    choices = [recipes.paper(dataset.graph)]
    choices += [each.full for each in recipes.default(dataset, 10**6, 40)]
    settings = replace(choices[int(sys.argv[1])], epochs=2)
    split, context = splits_of_run(dataset, 0, 0, 0)[0], RunContext(Hardware.of("cpu"))
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = resident("VmRSS")
    task = Task.fit(dataset, split.train)
    fitting = Fitting(dataset, task, None, 0, {settings: Execution()}, context)
    fitting.fit(Search([recipes.Candidate(settings, settings)], {}), split)
print(estimate(dataset.graph, settings, 40, False) / (resident("VmHWM") - before))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")
@pytest.mark.parametrize("choice", "0123", ids=["paper", "plain", "labels", "deep"])
def test_the_estimate_is_within_a_factor_of_two(choice):
    done = subprocess.run([sys.executable, "-c", SCRIPT, choice], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 0.5 < float(done.stdout) < 2
