"""Links that repeat in time, and sources that are new."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from allin_fast import Tables, Transfer


def messages(rows=4000, nodes=120):
    """Each node writes to three friends, who change half way."""
    random = np.random.RandomState(0)
    source, friends = random.randint(nodes, size=rows), random.randint(1, nodes, size=(2, nodes, 3))
    step = friends[np.arange(rows) * 2 // rows, source, random.randint(3, size=rows)]
    step = np.where(random.rand(rows) < 0.15, random.randint(1, nodes, rows), step)
    table = pd.DataFrame({"source": source, "target": (source + step) % nodes, "t": range(rows)})
    return table, (np.arange(nodes)[:, None] + friends[1]) % nodes


TABLE, FRIENDS = messages()
DATA = Tables(edges=TABLE, time="t")
PRESENT = set(zip(TABLE.source, TABLE.target, strict=True))


def pairs(table):
    return set(zip(table.source, table.target, strict=True))


@pytest.fixture(scope="module")
def model():
    return Transfer(task="link", directed=True, no_baselines=True).fit(DATA)


def test_the_present_friends_are_recommended_again(model):
    top = model.recommend(DATA, 3)
    latest = TABLE[::-1].drop_duplicates(["source", "target"]).groupby("source").head(3)
    ours, rule = ((FRIENDS[t.source] == t.target.to_numpy()[:, None]).any(1) for t in (top, latest))
    assert ours.mean() > rule.mean() > 0.5
    recall = model.metrics_["ranking"]["recall@10"]
    assert recall["model"] > recall["latest_partners"] > 3 * recall["recent_popularity"]
    assert "latest partners" in model.metrics_["verdict"]


def test_new_only_lists_no_present_link_and_is_still_full(model):
    top = model.recommend(DATA, 5, new_only=True)
    assert len(top) == 5 * 120 and not pairs(top) & PRESENT


@pytest.mark.slow
def test_a_model_of_new_links_never_repeats():
    model = Transfer(task="link", directed=True, new_only=True).fit(DATA)
    assert not pairs(model.recommend(DATA, 5)) & PRESENT
    with pytest.raises(ValueError, match="--new-only is for links"):
        Transfer(new_only=True).fit(Tables(edges=TABLE.assign(y=TABLE.t % 2), edge_label="y"))


@pytest.mark.slow
@pytest.mark.parametrize("horizon", [100, 400])
def test_a_score_is_the_chance_within_the_horizon(horizon):
    table = messages(8000)[0][4000:]  # in which the friends stay
    past = replace(DATA, edges=table[:-horizon], horizon=horizon)
    top = Transfer(task="link", directed=True).fit(past).recommend(past, 3)
    came = len(pairs(top) & pairs(table[-horizon:]))
    assert top.score.sum() == pytest.approx(came, rel=0.3)


def test_a_new_source_gets_what_is_popular_now(model):
    later = pd.DataFrame({"source": range(10, 70), "target": 7, "t": range(4000, 4060)})
    top = model.recommend(replace(DATA, edges=pd.concat([TABLE, later])), 4, sources=[500, 3])
    assert top.source.tolist() == [500] * 4 + [3] * 4 and top.target[0] == 7


def test_a_new_source_with_features_gets_what_its_peers_chose():
    random, users = np.random.RandomState(0), np.arange(101)
    nodes = pd.DataFrame({"id": range(141), "kind": ["user"] * 101 + ["item"] * 40})
    nodes["taste"] = np.append(users % 2 + random.randn(101) / 9, np.zeros(40))
    source = random.randint(100, size=1200)  # user 100 has no edge
    target = 101 + 2 * random.randint(20, size=1200) + source % 2
    edges = pd.DataFrame({"source": source, "target": target, "t": range(1200)})
    data = Tables(nodes=nodes, edges=edges, time="t", type="kind")
    top = Transfer(task="link").fit(data).recommend(data, 10, sources=[100])
    assert len(top) == 10 and (top.target > 100).all() and (top.target % 2 == 1).all()
