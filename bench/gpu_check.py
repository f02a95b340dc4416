"""The GPU tests and then the benchmarks, the most telling first. It needs no network.

Each part is a pytest run with a time limit. The page is rewritten before and after each, and a
second call takes up the parts that have not passed.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import torch
import tyro
from report import grouped, precision, table

ROOT = Path(__file__).parents[1]
_PART_SECONDS = 530
_STEP, _OPS = "bench/test_step.py::test_training_step --full", "bench/test_single_ops.py --full"
PARTS = {
    "tests": "tests -k gpu",
    "step-tf32": f"{_STEP} --tf32",
    "step-fp32": _STEP,
    "step-bf16": f"{_STEP} --tf32 --bf16",
    "ops-tf32": f"{_OPS} --tf32",
    "ops-fp32": _OPS,
    "propagation": "bench/test_propagation.py --full",
    "layers": "bench/test_layer.py bench/test_batches.py bench/test_step.py::test_inference",
    "huge": "tests/kernels/test_huge.py -m huge -k cuda",
    "scaling": "bench/test_step.py::test_scaling --full --tf32",
}


def run_part(name: str, folder: Path, seconds: float) -> dict:
    words, log, timings = PARTS[name].split(), folder / f"{name}.log", folder / f"{name}.json"
    environment = dict(os.environ)
    timings.unlink(missing_ok=True)
    if words[0].startswith("bench"):
        words += ["--benchmark-only", "--benchmark-max-time=0.2", f"--benchmark-json={timings}"]
    elif name == "tests" and find_spec("xdist"):
        words += ["-n", str(min(12, os.cpu_count() or 1))]
        environment["OMP_NUM_THREADS"] = "1"
    command, started = (
        [sys.executable, "-m", "pytest", "-q", "--tb=short", *words],
        time.monotonic(),
    )
    with log.open("w") as file:
        output = {"stdout": file, "stderr": file}
        child = subprocess.Popen(command, cwd=ROOT, env=environment, process_group=0, **output)
        try:
            status = "failed" if child.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            status = "cut short"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    last = log.read_text().strip().rpartition("\n")[2]
    counts = ", ".join(re.findall(r"\d+ (?:passed|failed|skipped|errors?)", last))
    return {"status": status, "counts": counts, "seconds": round(time.monotonic() - started)}


def machine() -> str:
    installed = {each.name.replace("_", "-"): each.version for each in distributions()}
    names = "torch", "triton", "numba", "torch-geometric"
    versions = ", ".join(f"{name} {installed.get(name)}" for name in names)
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "No GPU: a rehearsal"
    return f"# {gpu}\n\nFrom `make gpu-check`, with {versions} and CUDA {torch.version.cuda}."


def write_page(page: Path, folder: Path, state: dict) -> None:
    lines = [state["machine"], "[How to read this page](../benchmarks.md#reading-the-results).\n"]
    lines.append("| part | result | tests | seconds |\n|---|---|---|---|")
    for name in PARTS:
        found = {"status": "not run", "counts": "", "seconds": ""} | state.get(name, {})
        lines.append(f"| {name} | {' | '.join(map(str, found.values()))} |")
    for name in PARTS:
        if name in state and (path := folder / f"{name}.json").is_file() and path.stat().st_size:
            run = json.loads(path.read_text(encoding="utf-8"))
            info = run["machine_info"]["allin_fast"]
            lines.append(
                f"\n## {name}\n\nIn {precision(info)}. Best large product: "
                f"{info['flops'] / 1e9:,.0f} GFLOP/s. Copy: {info['bandwidth'] / 1e9:,.0f} GB/s.\n"
            )
            lines.append(table(grouped(run), info).strip())
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text("\n".join(lines) + "\n", encoding="utf-8")
    (folder / "state.json").write_text(json.dumps(state))


def main(
    page: Path = ROOT / "docs/results/gpu.md",
    folder: Path = ROOT / "runs/gpu-check",
    parts: tuple[str, ...] = tuple(PARTS),
    minutes: float = 35,
    rehearse: bool = False,
) -> None:
    """Run the GPU tests and benchmarks, and write a page of results.

    Args:
        page: The page to write.
        folder: For logs and progress. Delete it to start afresh.
        parts: The parts to run.
        minutes: The limit for this call.
        rehearse: Run on the CPU, if there is no GPU.
    """
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"error: there is no part {unknown.pop()!r}, only {', '.join(PARTS)}")
    if not torch.cuda.is_available() and not rehearse:
        sys.exit("error: PyTorch finds no CUDA device here. To try the rest, pass --rehearse.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (folder := folder.resolve()).mkdir(parents=True, exist_ok=True)
    deadline, state = time.monotonic() + 60 * minutes, {"machine": machine()}
    if (saved := folder / "state.json").is_file():
        state, now = json.loads(saved.read_text()), state["machine"]
        if state["machine"] != now:
            sys.exit(
                f"error: {folder} is from another GPU or other versions. Pass another --folder."
            )
    write_page(page, folder, state)
    for name in parts:
        if (
            state.get(name, {}).get("status") != "passed"
            and (left := deadline - time.monotonic()) > 0
        ):
            write_page(page, folder, state | {name: {"status": "cut short"}})
            state[name] = run_part(name, folder, min(_PART_SECONDS, left))
            write_page(page, folder, state)
            print(name, *state[name].values(), sep="\t", flush=True)
    print(f"Wrote {page}")
    if left_over := [name for name in parts if state.get(name, {}).get("status") != "passed"]:
        sys.exit(
            f"error: these have not passed: {', '.join(left_over)}. Their logs are in {folder}."
        )


if __name__ == "__main__":
    tyro.cli(main)
