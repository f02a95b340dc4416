"""The figures of docs/edges.md: links beside two rules, and labelled edges beside plain trees.

python bench/edges.py --links USAir.npz Power.npz --ratings soc-sign-bitcoinotc.csv
"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tyro
from lightgbm import LGBMClassifier
from sklearn.metrics import average_precision_score, roc_auc_score

from allin_fast import transfer


def measured(folder: Path, runs: int, *flags: object) -> dict:
    started, out = time.process_time(), folder / "run"
    common = "--runs", runs, "--no-baselines", "--out", out, "--overwrite"
    transfer.main([str(each) for each in (*flags, *common)])
    metrics = json.loads((out / "metrics.json").read_text())
    return metrics | {"cpu_seconds": (time.process_time() - started) / runs}


def of_links(metrics: dict) -> dict[str, float]:
    row = {"rocauc": metrics["test"], "rocauc, RA": metrics["baselines"]["resource_allocation"]}
    for name, scores in metrics["ranking"].items():
        row |= {f"{name}, {ranker}": score for ranker, score in scores.items()}
    gain = row["recall@10, model"] / row["recall@10, resource_allocation"]
    return row | {"recall@10 over RA": gain, "CPU s": metrics["cpu_seconds"]}


def plain_trees(table: pd.DataFrame, runs: int) -> dict[str, float]:
    """On each end's earlier counts and mean ratings, given and received, and the reverse rating."""
    table = table.sort_values("time", kind="stable", ignore_index=True)
    columns = []
    for asked, key in [
        *(([a], [b]) for a in ("source", "target") for b in ("source", "target")),
        (["source", "target"], ["target", "source"]),
    ]:
        past = table.groupby(key)[["neg", "rating"]].cumsum()
        past = past.div(count := table.groupby(key).cumcount() + 1, axis=0).assign(count=count)
        past = past.join(table[["time", *key]])
        how = {"left_by": asked, "right_by": key, "allow_exact_matches": False}
        found = pd.merge_asof(table[["time", *asked]], past, "time", **how)
        columns.append(found[["neg", "rating", "count"]].to_numpy())
    x, y, cut, scores = np.hstack(columns), table.neg, int(0.8 * len(table)), []
    for seed in range(runs):
        trees = LGBMClassifier(colsample_bytree=0.5, random_state=seed, verbose=-1)
        guess = trees.fit(x[:cut], y[:cut]).booster_.predict(x[cut:])
        scores.append([roc_auc_score(y[cut:], guess), average_precision_score(y[cut:], guess)])
    return dict(zip(("rocauc", "ap"), np.mean(scores, 0), strict=True))


def main(links: tuple[Path, ...] = (), ratings: Path | None = None, runs: int = 5) -> None:
    """`links` are .npz graphs. `ratings` has the columns source, target, rating and time."""
    with TemporaryDirectory() as name:
        folder, rows = Path(name), {}
        for path in links:
            rows[path.stem] = of_links(measured(folder, runs, "--graph", path, "--task", "link"))
        if rows:
            table = pd.DataFrame(rows)
            print(table.assign(mean=table.mean(axis=1)).round(3).to_string())
        if ratings is None:
            return
        table = pd.read_csv(ratings).eval("neg = rating < 0")
        shuffled = table.assign(neg=np.random.RandomState(0).permutation(table.neg))
        rows = {"plain trees": plain_trees(table, runs)}
        for case, data, flag in [
            ("--ignore", table, "--label-delay 0 --ignore"),
            ("--history", table, "--label-delay 0 --history"),
            ("no --label-delay", table, "--ignore"),
            ("shuffled", shuffled, "--label-delay 0 --ignore"),
        ]:
            data.to_csv(path := folder / "edges.csv", index=False)
            flags = "--edge-label", "neg", "--time", "time", "--directed", *flag.split(), "rating"
            metrics = measured(folder, runs, "--edges", path, *flags)
            rows[case] = {"rocauc": metrics["test"], "ap": metrics["ap"]["test"]}
            rows[case] |= dict(zip(("low", "high"), metrics["test_interval"], strict=True))
        print(pd.DataFrame(rows).T.round(3).to_string())


if __name__ == "__main__":
    tyro.cli(main)
