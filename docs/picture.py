"""Draws picture.png: the example's graph, with the labels that it has and those that it gets."""

from pathlib import Path

import matplotlib.pyplot as plt
import networkx as nx
import pandas as pd

from allin_fast import Transfer

COLOURS = {"free": "#0072b2", "plus": "#e69f00", "pro": "#009e73", "unknown": "#ffffff"}
docs = Path(__file__).parent
data = [pd.read_csv(docs.parent / f"examples/{name}.csv") for name in ("customers", "payments")]
customers, graph = data[0], nx.from_pandas_edgelist(data[1])
predicted = Transfer().fit(tuple(data), "plan").predict_table(tuple(data)).prediction

figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
places = nx.spring_layout(graph, seed=0, iterations=200)
plans = {"What you have": "unknown", "What you get": predicted}
for axis, (title, filling) in zip(axes, plans.items(), strict=True):
    nx.draw_networkx_edges(graph, places, ax=axis, edge_color="#ccc", width=0.4)
    for plan, ids in customers.id.groupby(customers.plan.fillna(filling)):
        style = {"node_color": COLOURS[plan], "edgecolors": "#333", "linewidths": 0.5}
        nx.draw_networkx_nodes(graph, places, list(ids), 28, ax=axis, label=plan, **style)
    axis.set_title(title)
    axis.axis("off")
figure.legend(
    *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
)
figure.savefig(docs / "picture.png", dpi=100)
