"""Print the results of `pytest bench/ --benchmark-only --benchmark-json FILE` as Markdown.

python bench/table.py FILE
"""

import json
import sys
from collections import defaultdict
from pathlib import Path


def main(path: str) -> None:
    groups: dict[str, dict[str, float]] = defaultdict(dict)
    for row in json.loads(Path(path).read_text(encoding="utf-8"))["benchmarks"]:
        name = row["group"].removeprefix("test_").replace("-*", "").replace("[*]", "")
        groups[name][row["extra_info"]["who"]] = 1e3 * row["stats"]["median"]
    print("| benchmark | ours, ms | rivals, ms (their time over ours) |\n|---|---|---|")
    for name, times in groups.items():
        rivals = {who: ms for who, ms in times.items() if not who.startswith("allin_fast")}
        for who in [who for who in times if who not in rivals]:
            cells = [f"{rival} {ms:.4g} ({ms / times[who]:.2f}×)" for rival, ms in rivals.items()]
            label = (name + who.removeprefix("allin_fast")).replace("_", " ").replace("[", " [")
            print(f"| {label} | {times[who]:.4g} | {', '.join(cells)} |")


if __name__ == "__main__":
    main(sys.argv[1])
