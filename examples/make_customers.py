"""Makes up the manual's customers.csv and payments.csv. Most payments stay within a plan."""

from pathlib import Path

import numpy as np
import pandas as pd

COUNT, PAYMENTS, PLANS = 300, 900, np.array(["free", "plus", "pro"])
random, folder = np.random.RandomState(0), Path(__file__).parent
plan, ids = random.randint(3, size=COUNT), 101 + np.arange(COUNT)
customers = {
    "id": ids,
    "age": random.randint(18, 50, COUNT) + 6 * plan,
    "region": random.choice(["north", "south", "west"], COUNT),
    "spend": (20 * np.exp(0.5 * plan + 0.6 * random.randn(COUNT))).round(2),
    "plan": np.where(np.arange(COUNT) % 3 == 1, "", PLANS[plan]),
}
pd.DataFrame(customers).to_csv(folder / "customers.csv", index=False)

source = np.sort(np.r_[:COUNT, random.randint(COUNT, size=PAYMENTS - COUNT)])
odds = np.where(plan[source, None] == plan, 12.0, 1.0) * (source[:, None] != np.arange(COUNT))
target = [random.choice(COUNT, p=each / each.sum()) for each in odds]
payments = {
    "source": ids[source],
    "target": ids[target],
    "amount": random.randint(5, 200, PAYMENTS),
}
pd.DataFrame(payments).to_csv(folder / "payments.csv", index=False)
