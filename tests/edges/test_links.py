"""Links: their features, probabilities, time, direction, sides and recommendations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from commands import GRAPH, only
from ratings import ratings, save

from allin_fast import Tables, Transfer
from allin_fast.data.links import split_links
from allin_fast.data.sides import find_sides
from allin_fast.data.synthetic import planted_graph
from allin_fast.data.tables.reading import read_tables
from allin_fast.edges import candidates, examples, links, ranking, walks
from allin_fast.edges.products import Links
from allin_fast.edges.snapshot import Snapshot, View

FIT, AGAIN = "--edges @edges.csv --task link", "--model @transfer --edges @edges.csv"
VIEW = View(directed=False, with_edges=True, budget=4096, seed=0, backend="cpu")
PLANTED = planted_graph(300, 1500, 8, 3).graph  # GRAPH, as a reader gives it
PAIRS = np.random.RandomState(0).randint(300, size=(2, 500))


@pytest.fixture(autouse=True)
def few_examples(monkeypatch):
    monkeypatch.setattr(examples, "_MOST_LINKS", 600)


def adjacency(edges=GRAPH.edge_index, count=300):
    matrix = np.zeros((count, count))
    matrix[tuple(edges)] = 1
    return np.maximum(matrix, matrix.T) * (1 - np.eye(count))


def purchases():
    """60 users and 40 items in 4 tastes, each numbered from 0."""
    random = np.random.RandomState(0)
    user, item = random.randint(60, size=400), random.randint(10, size=400)
    return pd.DataFrame({"source": user, "target": 4 * item + user % 4}).drop_duplicates()


def test_common_neighbours_and_walks_equal_dense_products():
    hub = np.stack([np.zeros(200, int), np.arange(200)])
    edges = np.concatenate([GRAPH.edge_index, hub], 1)
    a, graph = adjacency(edges), Links(edges, 300)
    pairs = np.concatenate([PAIRS, [[0, 250], [260, 0]]], 1)
    values = np.stack([np.ones(300), 1 / a.sum(1)], 1)
    expected = np.stack([(a * each @ a)[tuple(pairs)] for each in values.T], 1)
    np.testing.assert_allclose(graph.common(pairs, values), expected, atol=1e-5)

    pairs = pairs[:, (a[tuple(pairs)] == 0) & (pairs[0] != pairs[1])]
    count, walk = pairs.shape[1], a / a.sum(1, keepdims=True)
    found, places = np.zeros((count, walks.WIDTH), np.float32), np.arange(count + 1)
    nothing = np.zeros((len(graph.keys), 0), np.float32)
    walks.describe(0, count, places, places[:-1], *pairs.copy(), graph.rows, 10**5, nothing, found)
    for column, matrix, power in (1, walk, 5), (5, walk, 3), (6, walk, 4), (7, a, 3):
        expected = np.linalg.matrix_power(matrix, power)[tuple(pairs)]
        np.testing.assert_allclose(found[:, column], expected, rtol=1e-4)


def test_features_depend_on_neither_threads_nor_the_other_pairs():
    snapshot, before = Snapshot(PLANTED, GRAPH.x, VIEW._replace(budget=50)), torch.get_num_threads()
    expected = snapshot.features(np.tile(PAIRS, 50))[:500]
    np.testing.assert_array_equal(snapshot.features(PAIRS[::-1, 7:9]), expected[7:9])
    torch.set_num_threads(3)
    try:
        np.testing.assert_array_equal(snapshot.features(np.tile(PAIRS, 50))[:500], expected)
    finally:
        torch.set_num_threads(before)


def test_the_measures_on_a_worked_example():
    held = Links(np.array([[0, 0, 1, 2], [5, 30, 9, 7]]), 40, both_ways=False)
    listed = np.array([[0] * 30 + [1] * 3 + [2], [*range(1, 31), 3, 4, 9, 8]])
    recall, mrr = ranking.recall_and_mrr(listed, held, np.arange(3))
    assert (recall, mrr) == pytest.approx(((1 / 2 + 1) / 3, (1 / 5 + 1 / 3) / 3))


def test_resource_allocation_ranks_all_the_nodes():
    a, snapshot = adjacency(), Snapshot(PLANTED, None, VIEW)
    scores = np.where(a + np.eye(300) > 0, -1, a / a.sum(1) @ a)
    listed = ranking._by_resources(snapshot, np.arange(20))
    expected = np.sort(scores[:20])[:, ::-1][:, :100]
    np.testing.assert_allclose(scores[tuple(listed)].reshape(20, 100), expected, atol=1e-6)


def test_probabilities_add_up_to_the_missing_links(command):
    metrics, table = command("transfer", "--task link")
    ranked = metrics["ranking"]["recall@10"]
    assert ranked["model"] > ranked["popularity"]
    assert metrics["test"] > metrics["baselines"]["resource_allocation"]
    pairs = np.stack(np.nonzero(np.triu(1 - adjacency(), 1)))
    found = command("predict", "--model @transfer", edge_label_index=pairs)
    tenth = (table.split == "test").sum() / 2  # even odds would give 150 times as many
    assert tenth / 2 < found.prediction.sum() < 2 * tenth


def test_recommendations_are_new_links_in_the_order_of_their_scores(command, tmp_path, monkeypatch):
    command("transfer", "--task link")
    found = command("predict", "--model @transfer --top-k 4")
    assert list(found) == ["id", "source", "target", "rank", "score"]
    assert found.source.tolist() == np.arange(300).repeat(4).tolist()
    assert found["rank"].tolist() == [1, 2, 3, 4] * 300
    assert not (adjacency() + np.eye(300))[found.source, found.target].any()
    assert (np.diff(found.score.to_numpy().reshape(300, 4)) <= 0).all()

    save(found[["target", "source"]].set_axis(["source", "target"], axis=1), tmp_path, "pairs")
    scored = command("predict", "--model @transfer --pairs @pairs.csv")  # beside --graph
    np.testing.assert_allclose(scored.prediction, found.score, rtol=1e-12)

    expected = pd.concat([found[28:32], found[12:16]], ignore_index=True).drop(columns="id")
    monkeypatch.setattr(links, "_BLOCK_PAIRS", 100)
    for text in "7\n3\n", "\ufeffid\r\n7.0\r\n3\r\n7\r\n", "note;Source\na;7\nb;3\n", "who\n7\n3":
        (tmp_path / "sources.csv").write_text(text)
        some = command("predict", "--model @transfer --top-k 4 --sources @sources.csv")
        pd.testing.assert_frame_equal(some.drop(columns="id"), expected)
    (tmp_path / "sources.csv").write_text("300\n3\n")
    with pytest.raises(SystemExit, match=r"line 1, .*'300' is not the id of a node"):
        command("predict", "--model @transfer --top-k 4 --sources @sources.csv")
    with pytest.raises(SystemExit, match="--top-k must be"):
        command("predict", "--model @transfer --top-k 0")


def test_a_node_without_edges_gets_candidates_by_features_and_popularity():
    graph = PLANTED.only_edges((GRAPH.edge_index != 0).all(0))
    found = candidates.Candidates(Snapshot(graph, GRAPH.x, VIEW), 60).of(np.array([0]))[1]
    nearest = torch.cosine_similarity(GRAPH.x[:1], GRAPH.x[1:]).argmax() + 1
    most_popular = adjacency(graph.edges.index).sum(0).argmax()
    assert len(found) >= 60 and {int(nearest), most_popular} <= set(found)


def test_each_direction_has_its_own_score(command):
    ends = GRAPH.edge_index.sort(0).values  # from lower numbers to higher ones
    table = command("transfer", "--task link --directed", **only(edge_index=ends))[1]
    pairs = table[["source", "target"]].to_numpy().T[:, table.split == "test"]
    pairs = pairs[:, : pairs.shape[1] // 2]
    edges = split_links(PLANTED.with_edges(index=ends), 0, True).graph.edges
    both = only(edge_index=edges.index[:, edges.part == 0])
    found = command(
        "predict", "--model @transfer", **both, edge_label_index=np.hstack([pairs, pairs[::-1]])
    )
    there, back = found.prediction.to_numpy().reshape(2, -1)
    assert (there != back).mean() > 0.95 and (there > back).mean() > 0.75


@pytest.mark.slow
@pytest.mark.parametrize("how", ["ids", "--bipartite", "kinds", "arrays"])
def test_two_sided_graphs_recommend_only_across_the_sides(command, tmp_path, how):
    table, data, changes = purchases(), "--edges @edges.csv", {}
    table["target"] += 60 * (how != "--bipartite")
    save(table, tmp_path)
    if how == "kinds":
        for name, ids in ("users", range(60)), ("items", range(60, 101)):
            save(pd.DataFrame({"id": ids}), tmp_path, name)
        data += " --nodes @users.csv --nodes @items.csv"
    if how == "arrays":
        data, changes = "", only(edge_index=np.hstack([table.T, table.T[::-1]]))
    metrics, held = command("transfer", f"{data} --task link {how * (how[0] == '-')}", **changes)
    found = command("predict", f"--model @transfer {data} --top-k 2", **changes)
    source, target = (found[end].astype(int) for end in ("source", "target"))
    if how == "--bipartite":
        assert set(source) == set(table.source) and target.max() < 40
    else:
        for pairs in found, held:
            assert ((pairs.source.astype(int) < 60) != (pairs.target.astype(int) < 60)).all()
    assert (source % 4 == target % 4)[source < 60].mean() > 0.85
    assert metrics["ranking"]["recall@10"]["model"] > 0.8
    if how == "kinds":
        save(pd.DataFrame({"id": range(101)}), tmp_path, "users")
        with pytest.raises(SystemExit, match="kinds of node are"):
            command("predict", f"{AGAIN} --nodes @users.csv --top-k 2")


def test_a_graph_with_an_odd_cycle_or_with_no_cycle_has_no_sides():
    pieces = torch.tensor([[0, 1, 3, 4, 6, 7], [1, 2, 4, 5, 7, 8]])
    assert find_sides(PLANTED) is None and find_sides(PLANTED.with_edges(index=pieces)) is None


def test_links_in_time_are_new_and_later(command, tmp_path):
    save(table := ratings(nodes=200), tmp_path)
    metrics, found = command("transfer", f"{FIT} --time time --directed --new-only")
    first = found.merge(table.groupby(["source", "target"]).time.min().reset_index(), "left")
    for part, start, stop in ("valid", 0.85, 0.9), ("test", 0.9, 1):
        times = first.time[first.split == part]
        assert (
            times[: len(times) // 2]
            .between(*table.time.quantile([start, stop]) + np.array([-1, 1]))
            .all()
        )
        assert not (times[len(times) // 2 :] < table.time.quantile(stop)).any()
    assert metrics["test"] > 0.85
    save(table.head(1), tmp_path, "pairs")
    with pytest.raises(SystemExit, match="is not after the last edge"):
        command("predict", f"{AGAIN} --pairs @pairs.csv")


def test_nothing_after_a_time_changes_an_example_before_it():
    table = ratings(nodes=200).sample(frac=1, random_state=0, ignore_index=True)
    parts, is_late = np.where(table.time < 600, "train", "test"), table.time >= 600
    other = table.mask(is_late, ratings(nodes=400, seed=1).assign(time=10**4, how="new"))
    found = []
    for each in table, other:
        options = {"time": "time", "split_column": "part", "weight": "amount"}
        graph = read_tables(Tables(edges=each.assign(part=parts), **options), True, "link").graph
        found.append(examples.examples(graph.only_edges(graph.edges.part == 0), None, VIEW)[0])
    for before, after in zip(*found, strict=True):
        np.testing.assert_array_equal(before, after)


def test_a_training_link_in_time_sees_only_earlier_edges():
    graph = read_tables(Tables(edges=ratings(), time="time"), True, "link").graph
    folds = list(examples._folds(graph, VIEW, np.random.RandomState(0)))
    assert len(folds) > 5
    for is_shown, is_hidden in folds:
        assert graph.edges.time[is_shown].max() < graph.edges.time[is_hidden].min()


@pytest.mark.slow
def test_a_split_column_names_the_held_out_links(command, tmp_path):
    table = ratings(nodes=200).drop_duplicates(["source", "target"])
    table = table[table.source != table.target]
    save(table := table.assign(part=np.resize(["train"] * 9 + ["test"], len(table))), tmp_path)
    metrics, found = command("transfer", f"{FIT} --split-column part --directed")
    assert found.merge(table).part.tolist() == ["test"] * (table.part == "test").sum()
    assert metrics["valid"] is None and metrics["test"] > 0.85


def test_only_trees_for_links_recommend(command):
    folder = Path(__file__).parents[1] / "fixtures/c397240"  # its links were fitted with heads
    with pytest.raises(SystemExit, match="trained to rank"):
        command("predict", f"--model {folder}/transfer-links --top-k 3")


@pytest.mark.parametrize("flags", ["--encoder random", "--finetune"])
def test_links_refuse_an_encoder_and_fine_tuning(command, tmp_path, flags):
    with pytest.raises(SystemExit, match="--encoder and --finetune cannot be used with links"):
        command("transfer", f"--task link {flags}")
    assert not (tmp_path / "transfer").exists()


@pytest.mark.parametrize("arguments", [{"encoder": "random"}, {"finetune": True}])
def test_python_refuses_them_too(arguments):
    with pytest.raises(ValueError, match="cannot be used with links"):
        Transfer(task="link", **arguments).fit((GRAPH.x, GRAPH.edge_index))


def test_a_graph_that_cannot_fit_in_memory_is_refused(command, monkeypatch):
    monkeypatch.setenv("ALLIN_MEMORY_GB", "0.0001")
    with pytest.raises(SystemExit, match=r"finding links in .* needs about"):
        command("transfer", "--task link")
