"""Turn a run of the benchmarks into a page, with a plot if it has the scaling sweep.

pytest bench/ --benchmark-only --full --benchmark-json run.json
python bench/report.py run.json docs/results/NAME.md
"""

import json
import sys
from collections import defaultdict
from pathlib import Path


def precision(info: dict) -> str:
    return "bf16" if info["bf16"] else "TF32" if info["tf32"] else "fp32"


def grouped(run: dict) -> dict:
    groups = defaultdict(dict)
    for row in run["benchmarks"]:
        groups[row["group"]][row["extra_info"]["who"]] = row
    return groups


def heading(run: dict) -> str:
    info = run["machine_info"]["allin_fast"]
    cpu = f"{run['machine_info']['cpu']['brand_raw']}, {info['threads']} threads"
    versions = ", ".join(f"{name} {version}" for name, version in info["versions"].items())
    return (
        f"# {info['device'] or cpu}, {precision(info)}\n\n"
        f"One run, with {versions}. Best large product: {info['flops'] / 1e9:,.0f} GFLOP/s. "
        f"Copy: {info['bandwidth'] / 1e9:,.0f} GB/s. "
        "[How to read this page](../benchmarks.md#reading-the-results).\n"
    )


def cost(row: dict) -> str:
    megabytes = row["extra_info"]["megabytes"]
    memory = "" if megabytes is None else f", {megabytes:,.0f} MB"
    milliseconds = 1e3 * row["stats"]["median"]
    return f"{milliseconds:,.{(milliseconds < 1) + 2 * (milliseconds < 100)}f} ms{memory}"


def table(groups: dict, info: dict) -> str:
    lines = ["| benchmark | ours | of GEMM rate, of bandwidth | rivals |", "|---|---|---|---|"]
    for name, rows in groups.items():
        rivals = {who: row for who, row in rows.items() if not who.startswith("allin_fast")}
        for who, row in rows.items():
            if who in rivals:
                continue
            seconds, work, cells, shares = row["stats"]["median"], row["extra_info"]["work"], [], ""
            if work:
                rates = zip(work, (info["flops"], info["bandwidth"]), strict=True)
                shares = ", ".join(f"{amount / seconds / rate:.0%}" for amount, rate in rates)
            if floor := row["extra_info"].get("floor"):
                shares = f"{seconds / floor:.2f}× the floor"
            for rival, theirs in rivals.items():
                ratio = theirs["stats"]["median"] / seconds
                mark = "**" * (ratio < 1)
                cells.append(f"{rival} {mark}{ratio:.2f}×{mark} ({cost(theirs)})")
            label = (name.replace(" []", "") + who.removeprefix("allin_fast")).replace("_", " ")
            lines.append(f"| {label} | {cost(row)} | {shares} | {'; '.join(cells)} |")
    return "\n".join(lines) + "\n"


def plot(rows: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure  # gpu_check.py must work without it

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    time, memory = figure.subplots(1, 2, subplot_kw={"xlabel": "nodes"})
    for who in dict.fromkeys(row["params"]["who"] for row in rows):
        own = [row for row in rows if row["params"]["who"] == who]
        nodes = [row["params"]["nodes"] for row in own]
        time.loglog(nodes, [1e3 * row["stats"]["median"] for row in own], "o-", label=who)
        memory.loglog(nodes, [row["extra_info"]["megabytes"] for row in own], "o-")
    time.set_ylabel("training step, ms")
    memory.set_ylabel("peak memory, MB")
    time.legend()
    figure.savefig(path, dpi=90)


def main(source: Path, page: Path) -> None:
    run = json.loads(source.read_text(encoding="utf-8"))
    parts = [heading(run), table(grouped(run), run["machine_info"]["allin_fast"])]
    page.parent.mkdir(parents=True, exist_ok=True)
    if scaling := [row for row in run["benchmarks"] if row["group"].startswith("scaling")]:
        plot(scaling, page.with_suffix(".png"))
        parts.append(f"![Time and memory against the number of nodes]({page.stem}.png)\n")
    page.write_text("\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
