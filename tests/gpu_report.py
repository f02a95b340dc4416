"""What can be known of the GPU path with no GPU: `make gpu-report` prints it as Markdown."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import torch
from helpers import preprocessed

from allin_fast.data.splits import splits_of_run
from allin_fast.data.synthetic import planted_graph
from allin_fast.tasks.task import Task
from allin_fast.training.cuda_graph import backpropagate
from allin_fast.training.nodes import NodeTrainer
from allin_fast.training.predictor import Predictor
from allin_fast.training.settings import Settings

ARCHITECTURES, ARXIV_NODES = (80, 86, 90, 100), 169_343
OLDEST_TRITON = Path(sys.prefix, "oldest-triton")  # where the Makefile installs it
# A multiprocessor's warps and its shared memory in KB. Each has 64 K registers.
_LIMITS = {80: (64, 164), 86: (48, 100), 90: (64, 228), 100: (64, 228)}


def compiled(architecture, oldest, *flags):
    """What each launch of compile_kernels.py uses."""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    paths = [OLDEST_TRITON] * oldest + sys.path
    environment["PYTHONPATH"] = os.pathsep.join(map(str, paths))
    script = Path(__file__).parent / "kernels/compile_kernels.py"
    command = [sys.executable, "-P", script, str(architecture), *flags]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def occupancy(kernel, architecture):
    warps, kilobytes = _LIMITS[architecture]
    by_registers = 2**16 // (-(-kernel["registers"] // 8) * 8 * 32 * kernel["warps"])
    by_memory = kilobytes * 1024 // (kernel["shared"] + 1024)
    return min(1, min(by_registers, by_memory, 32) * kernel["warps"] / warps)


def step_operations(nodes, edges):
    """The name and bytes of each operation in a step of the paper's recipe, in TF32."""
    from stand_in_gpu import StandInGpu

    dataset = preprocessed(planted_graph(nodes, edges, 128, 40))
    split, settings = splits_of_run(dataset, 0, 0, 0)[0], Settings(walk_length=0)
    task = Task.fit(dataset, split.train)
    torch.set_float32_matmul_precision("high")
    with StandInGpu(computes=False).active() as gpu:
        model = Predictor(settings, task.width, False, 0).to("cuda")
        trainer = NodeTrainer(model, dataset, split, task, settings)
        optimiser = torch.optim.Adam(model.parameters(), fused=True)
        for _ in range(2):  # the first fills the caches
            gpu.operations.clear()
            backpropagate(trainer.step, model.parameters())
            optimiser.step()
    return gpu.operations


def main():
    print("| kernel | products | GPU | Triton | registers | spilled | shared KB | occupancy |")
    print("|---" * 8 + "|")
    for architecture in ARCHITECTURES:
        for oldest in (True, False)[not OLDEST_TRITON.is_dir() :]:
            worst = {}
            for each in sorted(compiled(architecture, oldest), key=lambda k: k["registers"]):
                if each["aligned"]:
                    worst[each["name"], each["precision"]] = each
            for (name, precision), each in sorted(worst.items()):
                cells = name, precision, f"sm_{architecture}", each["triton"], each["registers"]
                cells += (
                    each["spilled"],
                    each["shared"] // 1024,
                    f"{occupancy(each, architecture):.0%}",
                )
                print("|", " | ".join(map(str, cells)), "|")
    by_name = defaultdict(list)
    for name, size in (operations := step_operations(ARXIV_NODES, 1_166_243)):
        by_name[name].append(size)
    print("\n| operation in a step at ogbn-arxiv's size | count | MB |\n|---|---|---|")
    by_name["all"] = [size for _, size in operations]
    for name, sizes in sorted(by_name.items(), key=lambda item: -sum(item[1])):
        print(f"| {name} | {len(sizes)} | {sum(sizes) / 1e6:,.0f} |")


if __name__ == "__main__":
    main()
