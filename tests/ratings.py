"""A table of ratings in which some nodes are rated badly, again and again."""

import numpy as np
import pandas as pd


def ratings(rows=1500, nodes=80, seed=0):
    random = np.random.RandomState(seed)
    source, step = random.randint(nodes, size=rows), random.geometric(0.15, size=rows)
    target = (source + step) % nodes
    is_bad = random.rand(rows) < np.where(target % 4 == 0, 0.9, 0.05)
    return pd.DataFrame(
        {
            "source": [f"n{each}" for each in source],
            "target": [f"n{each}" for each in target],
            "time": np.sort(random.randint(rows // 2, size=rows)),  # with ties
            "amount": random.lognormal(size=rows).round(2),
            "how": random.choice(["card", "cash"], rows),
            "verdict": np.where(is_bad, "bad", "fine"),
        }
    )


def save(table, folder, name="edges"):
    table.to_csv(folder / f"{name}.csv", index=False)
