"""Running a command in this process, on arrays, and reading what it wrote."""

import json
import shlex
from importlib import import_module

import numpy as np
import pandas as pd
from helpers import planted

GRAPH = planted(300, 1500, 8, 3)
PART = np.arange(300) % 5
MASKS = {"train_mask": PART < 3, "val_mask": PART == 3, "test_mask": PART == 4}


class Commands:
    """Each writes to a folder of its own name. It reads GRAPH with changes, or its flags' data.

    In flags, @ stands for the folder, and --baselines asks for the refit without the graph.
    """

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, name, flags="", **changes):
        arrays = {"edge_index": GRAPH.edge_index, "x": GRAPH.x, "y": GRAPH.y, **MASKS, **changes}
        graph, out = self.folder / "graph.npz", self.folder / name
        np.savez(graph, **{key: value for key, value in arrays.items() if value is not None})
        reads_root = "--dataset" in flags or name == "pretrain"
        source = ["--root", self.folder] if reads_root else ["--graph", graph]
        common = [
            *source * ("--edges" not in flags and "--nodes" not in flags),
            "--out",
            out,
            "--device",
            "cpu",
        ]
        common += ["--overwrite"] * ("--resume" not in flags)
        refits = name not in ("train", "transfer") or "--baselines" in flags
        common, flags = common + ["--no-baselines"] * (not refits), flags.replace("--baselines", "")
        words = [
            word.replace("@", f"{self.folder}/", word[0] == "@") for word in shlex.split(flags)
        ]
        import_module(f"allin_fast.{name}").main([*map(str, common), *words])
        if name == "embed":
            return dict(np.load(out / "embeddings.npz"))
        if name == "explain":
            return json.loads((out / "explanation.json").read_text())
        if name == "pretrain":
            return out
        table = pd.read_parquet(out / "predictions.parquet")
        if name == "predict":
            return table
        return json.loads((out / "metrics.json").read_text()), table


def only(**arrays):
    """Changes that replace GRAPH altogether."""
    return dict.fromkeys(["x", "y", *MASKS]) | arrays
