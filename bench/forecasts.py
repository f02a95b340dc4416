"""Forecasts from a database: their scores, what earns them, and how their cost grows.

python bench/forecasts.py f1 FOLDER     # with database/ and driver-*.csv
python bench/forecasts.py parts FOLDER
python bench/forecasts.py scale EVENTS
"""

import resource
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from allin_fast import Tables, Transfer
from allin_fast.api.inputs import read_data
from allin_fast.data.database.values import Value
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.forecasting.model import Forecast
from allin_fast.tasks.task import with_metric_to_choose_on

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from shop import shop

RANK, SEEDS = 8, 3


def of_f1(folder):
    for name, horizon in ("dnf", "30d"), ("top3", "30d"), ("position", "60d"):
        files = {
            "database": Path(folder, "database"),
            "questions": Path(folder, f"driver-{name}.csv"),
        }
        yield (
            name,
            Tables(**files, label="label", time="date", horizon=horizon, split_column="split"),
        )


def f1(folder):
    for name, tables in of_f1(folder):
        started, model = time.process_time(), Transfer(no_baselines=True).fit(tables)
        seconds, found = time.process_time() - started, model.metrics_
        print(name, found["metric"], f"{found['test']:.4f}, {seconds:.1f} s", found["baselines"])


def projected(rows, random):
    """As ALL-IN treats any features: scaled, and times a random C."""
    x = (rows.numbers - rows.numbers.mean(0)) / (rows.numbers.std(0) + 1e-9)
    numbers = (x @ random.randn(x.shape[1], RANK)).astype(np.float32)
    return rows._replace(numbers=numbers, values=[Value(f"c{i}", "", True) for i in range(RANK)])


def beside(rows, others):
    numbers = np.hstack([rows.numbers, others.numbers])
    return rows._replace(numbers=numbers, values=rows.values + others.values)


def parts(folder):
    """Scores on the validation questions."""
    database, asked = shop(1500)
    own = Tables(database=database, questions=asked, label="leaves", time="date", horizon="30d")
    found = {}
    for name, tables in [*of_f1(folder), ("shop", own)]:
        dataset = with_metric_to_choose_on(read_data(tables, None, None), None, True)
        plain, split, scores = dataset.graph.questions, dataset.labels.splits[0], []
        for seed in range(SEEDS):
            random = np.random.RandomState(seed)
            turned = {n: projected(rows, random) for n, rows in plain.tables.items()}
            both = {n: beside(rows, turned[n]) for n, rows in plain.tables.items()}
            contenders = {
                "the own row": (plain.tables, 0),
                "one link": (plain.tables, 1),
                "three links": (plain.tables, 3),
                "three links, projected": (turned, 3),
                "three links, both": (both, 3),
            }
            scores.append({})
            for who, (rows, links) in contenders.items():
                questions = (
                    plain if rows is plain.tables else replace(plain, tables=rows, _pasts={})
                )
                x = (
                    dataset.graph.nodes.x
                    if questions is plain
                    else torch.from_numpy(questions.features())
                )
                is_far = torch.tensor([s.text.count("→") > links for s in questions.signals])
                graph = replace(
                    dataset.graph.with_nodes(x=x.masked_fill(is_far, 0)), questions=questions
                )
                predictions = Forecast.fit(
                    replace(dataset, graph=graph), split, Preprocessor(), seed
                )[1]
                scores[-1][who] = predictions.score(dataset.labels, split.valid)
        found[name] = pd.DataFrame(scores).mean()
    print(pd.DataFrame(found).round(4).to_string())


def scale(events):
    """From CSV files, with a hundredth as many questions and customers."""
    random, count = np.random.RandomState(0), (events := int(events)) // 100
    with TemporaryDirectory() as folder:

        def save(name, **columns):
            pd.DataFrame(columns).to_csv(Path(folder, f"{name}.csv"), index=False)

        def dates(days):
            return np.datetime64("2020-01-01") + days

        save("customers", id=np.arange(count), age=random.randint(18, 80, count))
        save("products", id=np.arange(1000), price=random.randint(1, 100, 1000))
        keys = {
            "customer_id": random.randint(count, size=events),
            "product_id": random.randint(1000, size=events),
        }
        amount, channel = (
            random.lognormal(size=events).round(2),
            random.choice(["web", "shop"], events),
        )
        save(
            "sales",
            **keys,
            date=dates(random.randint(1000, size=events)),
            amount=amount,
            channel=channel,
        )
        when = dates(30 * random.randint(3, 34, count))
        save("asked", customer_id=np.arange(count), date=when, label=random.randint(2, size=count))
        del keys, amount, channel
        started = time.process_time()
        files = {"database": folder, "questions": Path(folder, "asked.csv")}
        Transfer().fit(Tables(**files, label="label", time="date", horizon="30d"))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{events:,} events: {time.process_time() - started:.1f} s, {peak:.2f} GB")


if __name__ == "__main__":
    torch.set_num_threads(1)
    {"f1": f1, "parts": parts, "scale": scale}[sys.argv[1]](sys.argv[2])
