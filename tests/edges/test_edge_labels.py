"""Labels on edges, and what may and may not reach an edge's features."""

import pickle

import numpy as np
import pandas as pd
import pytest
from ratings import ratings, save

from allin_fast import Tables, Transfer
from allin_fast.data.past import Past
from allin_fast.data.preprocessing import Preprocessor
from allin_fast.data.tables.reading import read_tables
from allin_fast.edges.features import EdgeFeatures
from allin_fast.edges.model import NodeFeatures

FIT = "--edges @edges.csv --edge-label verdict"
AGAIN = "--model @transfer --edges @edges.csv"


def features(table, directed=True, **options):
    """[rows, features], with every label as history."""
    dataset = read_tables(Tables(edges=table, edge_label="verdict", **options), True, None)
    facts = {"is_oriented": directed, "averaged": [1], "has_unlabelled_history": False}
    return np.hstack(EdgeFeatures(NodeFeatures(Preprocessor(), None), facts, 0).of(dataset))


def flipped(verdicts):
    return verdicts.map({"bad": "fine", "fine": "bad"})


@pytest.mark.parametrize("flags", ["--time time", "--time time --directed", "--ignore time"])
def test_every_edge_gets_a_row_and_empty_cells_a_prediction(command, tmp_path, flags):
    truth = ratings().sample(frac=1, random_state=0, ignore_index=True)
    is_hidden = truth.index % 5 == 0
    save(truth.assign(verdict=truth.verdict.mask(is_hidden)), tmp_path)
    flags += " --label-delay 0" * ("--time" in flags)
    metrics, table = command("transfer", f"{FIT} {flags}")
    assert table.id.tolist() == list(range(1500))
    pd.testing.assert_frame_equal(table[["source", "target"]], truth[["source", "target"]])
    assert metrics["metric"] == "rocauc" and metrics["ap"]["test"] > 0.8
    if "--directed" in flags:  # only the direction tells which end is rated
        assert metrics["test"] > 0.85
        assert (table.prediction == truth.verdict)[is_hidden].mean() > 0.85
    assert set(table.split[is_hidden]) == {""}


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("cut", [100, 700])
def test_nothing_after_a_time_changes_a_feature_before_it(directed, cut):
    table = ratings().assign(stars=np.arange(1500) % 7).sample(frac=1, random_state=0)
    other = ratings(nodes=120, seed=1).assign(stars=-3, time=np.arange(1500) + cut + 1)
    is_early = (table.time <= cut).to_numpy()
    other.loc[is_early] = table[is_early].to_numpy()
    other.loc[other.time == cut, "verdict"] = flipped(other.verdict)  # nor at that time
    parts = np.where(table.time <= 100, "train", "test")  # columns are learned from the first
    options = {"time": "time", "history": "stars", "split_column": "part", "label_delay": 0}
    before, after = (features(t.assign(part=parts), directed, **options) for t in (table, other))
    np.testing.assert_array_equal(before[is_early], after[is_early])
    assert not np.array_equal(before[~is_early], after[~is_early], equal_nan=True)


@pytest.mark.parametrize("directed", [True, False])
def test_no_label_reaches_its_own_edge_its_reverse_or_a_parallel_one(directed):
    table = ratings(600, 30).assign(stars=np.arange(600) % 7)
    ends = np.sort(table[["source", "target"]].to_numpy(str), 1)
    before = features(table, directed, history="stars")
    for row in np.flatnonzero(table.duplicated(["source", "target"]))[:3]:
        is_same = (ends == ends[row]).all(1)
        changed = table.assign(verdict=table.verdict.mask(is_same, flipped(table.verdict)))
        changed.loc[is_same, "stars"] = 6 - changed.stars
        after = features(changed, directed, history="stars")
        np.testing.assert_array_equal(before[is_same], after[is_same])
        assert is_same.sum() > 1 and not np.array_equal(before, after, equal_nan=True)


@pytest.mark.parametrize("flags", ["--time time", "--ignore time"])
def test_shuffled_labels_cannot_be_predicted(command, tmp_path, flags):
    table = ratings(nodes=300)
    table["verdict"] = np.random.RandomState(0).permutation(table.verdict.tolist())
    reverse = table.rename(columns={"source": "target", "target": "source"})
    save(pd.concat([table, reverse]), tmp_path)
    metrics, found = command("transfer", f"{FIT} {flags} --directed")
    low, high = metrics["test_interval"]
    assert low < 0.5 < high
    assert found.split[:1500].tolist() == found.split[1500:].tolist()


def test_the_past_of_a_key():
    times, values = np.array([5.0, 1, 3, 3, 9]), np.array([[8.0], [2], [4], [7], [1]])
    keys = np.array([0, 0, 0, 1, 0])
    past = Past(keys, times, values)
    found = past.before(np.array([0, 0, 2]), np.array([9.0, 1, 9]), (2,))
    nothing = [0] + [np.nan] * 4
    np.testing.assert_allclose(found, [[3, 14 / 3, 8, 6, 6], nothing, nothing], rtol=1e-6)


@pytest.mark.slow
def test_the_split_is_by_time_and_dates_are_like_numbers(command, tmp_path):
    save(table := ratings(), tmp_path)
    found = command("transfer", f"{FIT} --time time")[1]
    spans = table.time.groupby(found.split).agg(["min", "max", "size"])
    assert spans["max"].train < spans["min"].valid and spans["max"].valid < spans["min"].test
    np.testing.assert_allclose(spans["size"][["train", "valid", "test"]], [900, 300, 300], atol=3)
    dates = pd.to_datetime(table.time, unit="D", origin="2020-01-01").dt.strftime("%d/%m/%Y")
    save(table.assign(time=dates), tmp_path)
    dated = command("transfer", f"{FIT} --time time")[1]
    assert dated.split.equals(found.split)
    np.testing.assert_allclose(dated.probability_bad, found.probability_bad, atol=1e-6)


def test_without_time_no_test_label_affects_a_prediction(command, tmp_path, caplog):
    table = ratings().assign(part=np.resize(["train", "train", "train", "valid", "test"], 1500))
    found = []
    for verdict in table.verdict, table.verdict.mask(table.part == "test", "bad"):
        save(table.assign(verdict=verdict), tmp_path)
        found.append(command("transfer", f"{FIT} --split-column part --directed")[1])
    assert found[0].equals(found[1]) and found[0].split.tolist() == table.part.tolist()
    assert "test edges join the same two nodes as a training edge" in caplog.text


@pytest.mark.parametrize("flags", ["--time time", "--ignore time"])
def test_new_edges_are_scored_as_if_they_were_in_the_table(command, tmp_path, flags):
    save(table := ratings(), tmp_path)
    fitted = command("transfer", f"{FIT} {flags} --directed")[1]
    whole = command("predict", AGAIN)
    if "--time" in flags:
        is_same = fitted.split != "valid"  # which were predicted before they were learned from
        assert whole.probability_bad[is_same].equals(fitted.probability_bad[is_same])
    new = pd.concat([table.tail(1), table.tail(2).assign(source=["new", "n1"], target="newer")])
    save(new.drop(columns="verdict"), tmp_path, "pairs")
    save(table[:-1], tmp_path)
    found = command("predict", f"{AGAIN} --pairs @pairs.csv")
    assert found.source.tolist() == new.source.tolist() and found.id.tolist() == [0, 1, 2]
    assert found.probability_bad[0] == pytest.approx(whole.probability_bad.iloc[-1])
    assert found.probability_bad.between(0, 1).all()


@pytest.mark.slow
def test_direction_is_what_tells_an_edge_from_its_reverse(command, tmp_path):
    save(table := ratings(), tmp_path)
    save(
        table.tail(2)
        .assign(source=["n1", "n4"], target=["n4", "n1"])
        .assign(time=999, amount=1, how="cash"),
        tmp_path,
        "pairs",
    )
    command("transfer", f"{FIT} --time time")
    there, back = command("predict", f"{AGAIN} --pairs @pairs.csv").probability_bad
    assert there == back
    command("transfer", f"{FIT} --time time --directed")
    there, back = command("predict", f"{AGAIN} --pairs @pairs.csv").probability_bad
    assert there > 0.5 > back


@pytest.mark.slow
def test_values_and_many_classes_from_the_edges_own_columns(command, tmp_path):
    table = ratings()
    value = np.log(table.amount) + 2 * (table.how == "card")
    save(table.assign(verdict=value), tmp_path)
    metrics = command("transfer", f"{FIT} --time time --baselines")[0]
    assert metrics["metric"] == "rmse" and metrics["test"] < 0.2 * value.std()
    assert metrics["baselines"]["no_graph"] < 0.2 * value.std() and not metrics["graph_helped"]
    save(table.assign(verdict=pd.cut(value, 3, labels=["low", "middle", "high"])), tmp_path)
    metrics, found = command("transfer", f"{FIT} --time time")
    assert metrics["test"] > 0.95 and set(found.prediction) == {"low", "middle", "high"}
    save(table.assign(verdict="other"), tmp_path)
    with pytest.raises(SystemExit, match="'other' is none of the model's classes"):
        command("predict", AGAIN)


@pytest.mark.slow
def test_a_column_that_gives_the_label_away_is_left_out_or_kept_as_history(
    command, tmp_path, caplog
):
    table = ratings()
    table["verdict"] = np.random.RandomState(0).permutation(table.verdict.tolist())
    save(table.assign(stars=table.amount * np.where(table.verdict == "bad", -1, 1)), tmp_path)
    assert command("transfer", f"{FIT} --time time")[0]["test"] < 0.6
    assert "Left out as a copy of the label: 'stars'" in caplog.text
    assert command("transfer", f"{FIT} --time time --keep stars")[0]["test"] > 0.99
    assert command("transfer", f"{FIT} --time time --history stars")[0]["test"] < 0.6


def test_dropped_edges_keep_the_others_row_numbers(command, tmp_path):
    save(table := ratings(), tmp_path)
    save(
        pd.DataFrame({"id": [f"n{i}" for i in range(1, 80)], "age": np.arange(1, 80) % 4}),
        tmp_path,
        "nodes",
    )
    metrics, found = command(
        "transfer", f"{FIT} --nodes @nodes.csv --unknown-ids drop --no-graph --directed"
    )
    assert (
        found.id.tolist() == table.index[(table.source != "n0") & (table.target != "n0")].tolist()
    )
    assert metrics["test"] > 0.85  # from the nodes' column alone


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"time": 3}, "--time time", "3 different times"),
        ({"time": "noon"}, "--time time", "line 2, column 'time': 'noon' is neither a date"),
        ({"time": [None, *range(1499)]}, "--time time", "line 2, .* every row needs one"),
        ({}, "--time when", "no column 'when' for --time"),
        ({}, "--history verdict", "cannot be --history"),
        ({}, "--history source", "is an end or the time"),
        ({}, "--features verdict", "so it is no feature"),
        ({"part": ["test", "train"] * 750}, "--time time --split-column part", "clash"),
        ({"verdict": "bad"}, "", "all of one class"),
    ],
)
def test_bad_input_is_named(command, tmp_path, change, flags, message):
    save(ratings().assign(**change), tmp_path)
    with pytest.raises(SystemExit, match=message):
        command("transfer", f"{FIT} {flags}")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["transfer --encoder none", "train --epochs 1"])
@pytest.mark.parametrize("column", ["joined", "time"])
def test_nodes_are_split_by_their_own_time_or_their_first_edges(command, tmp_path, name, column):
    save(table := ratings(), tmp_path)
    nodes = pd.DataFrame({"id": [f"n{i}" for i in range(80)], "plan": list("abcd") * 20})
    save(nodes := nodes.assign(joined=np.arange(80) * 37 % 80 // 2), tmp_path, "nodes")
    name, _, flags = name.partition(" ")
    found = command(
        name, f"{flags} --nodes @nodes.csv --edges @edges.csv --label plan --time {column}"
    )[1]
    first = table.melt("time", ["source", "target"]).groupby("value").time.min()
    times = nodes.joined if column == "joined" else nodes.id.map(first)
    spans = times.groupby(found.split).agg(["min", "max"])
    assert spans["max"].train < spans["min"].valid and spans["max"].valid < spans["min"].test


@pytest.mark.parametrize("time", ["time", None])
def test_python_predicts_alike_after_saving_and_pickling(tmp_path, time):
    table = ratings(600, 40).eval("verdict = verdict == 'bad'", engine="python")
    tables = Tables(edges=table, edge_label="verdict", time=time)
    model = Transfer(directed=True).fit(tables)
    found = model.predict_table(tables)
    assert found.prediction.dtype == bool and (found.prediction == table.verdict).mean() > 0.85
    model.save(tmp_path)
    for again in Transfer.load(tmp_path), pickle.loads(pickle.dumps(model)):
        assert again.directed and again.predict_table(tables).equals(found)
