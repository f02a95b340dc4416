"""Makes up the shop in examples/shop: python examples/shop.py

Customers order at their own pace, and are likelier to leave after buying a shoddy product.
"""

from pathlib import Path

import numpy as np
import pandas as pd

START, MONTH = pd.Timestamp("2024-01-01"), pd.Timedelta(days=30)


def shop(customers=200, months=18, seed=0):
    """The tables by their names, and the questions."""
    random, count, days = np.random.RandomState(seed), 40, 30 * months
    is_shoddy = random.rand(count) < 0.2
    products = pd.DataFrame({"id": np.arange(count) + 1, "price": random.randint(5, 60, count)})
    products["category"] = random.choice(["tea", "coffee", "cups", "sweets"], count)
    joined = random.randint(-60, days - 90, customers)
    pace = random.uniform(8, 25, customers)
    orders, at, who = [], joined.astype(float), np.arange(customers)
    while len(who):
        at = at + 1 + random.gamma(3, pace[who] / 3)
        who, at = who[at < days], at[at < days]
        bought = random.randint(count, size=(len(who), 2))
        orders.append(np.column_stack([who, at.astype(int), bought]))
        stays = random.rand(len(who)) > 0.005 + 0.2 * is_shoddy[bought].all(1) + 0.04 * is_shoddy[
            bought
        ].any(1)
        who, at = who[stays], at[stays]
    found = np.concatenate(orders)
    found = found[found[:, 1].argsort(kind="stable")]
    numbers, bought = np.arange(len(found)) + 1, found[:, 2:].ravel()
    stars = (random.normal(4.3, 0.7, len(bought)) - 2 * is_shoddy[bought]).round().clip(1, 5)
    tables = {
        "customers": pd.DataFrame({"id": np.arange(customers) + 1, "signed_up": _dates(joined)}),
        "products": products,
        "orders": pd.DataFrame(
            {"id": numbers, "customer_id": found[:, 0] + 1, "created_at": _dates(found[:, 1])}
        ),
        "items": pd.DataFrame(
            {"order_id": numbers.repeat(2), "product_id": bought + 1, "stars": stars.astype(int)}
        ),
    }
    tables["customers"]["region"] = random.choice(["north", "south"], customers)
    return tables, questions_for(tables["orders"], range(1, months))


def questions_for(orders, months):
    """Of each customer who ordered in the past 30 days: will they order nothing in the next 30?"""
    found = []
    for date in (START + MONTH * each for each in months):
        recent, coming = (
            orders.customer_id[orders.created_at.between(start, start + MONTH, "right")]
            for start in (date - MONTH, date)
        )
        asked = pd.DataFrame({"customer_id": np.unique(recent), "date": date})
        found.append(asked.assign(leaves=np.where(asked.customer_id.isin(coming), "no", "yes")))
    return pd.concat(found, ignore_index=True)


def _dates(days):
    return START + pd.to_timedelta(days, "D")


if __name__ == "__main__":
    folder = Path(__file__).with_suffix("")
    (folder / "database").mkdir(parents=True, exist_ok=True)
    tables, questions = shop(300)
    for name, table in tables.items():
        table.to_csv(folder / f"database/{name}.csv", index=False)
    questions.to_csv(folder / "questions.csv", index=False)
    today = questions_for(tables["orders"], [18]).drop(columns="leaves")
    today.to_csv(folder / "today.csv", index=False)
