"""Questions to a database: what is found, what is seen, and that the future never is."""

import logging
import pickle
import sqlite3
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from allin_fast import Tables, Trainer, Transfer, explain, predict, transfer
from allin_fast.api.inputs import read_data
from examples.shop import START, shop

FLAGS = {"label": "leaves", "time": "date", "horizon": "30d"}
DAY = pd.Timedelta(days=1)
DATABASE, QUESTIONS = shop(120)
DATA = Tables(database=DATABASE, questions=QUESTIONS, **FLAGS)
KEYS = {
    "items.order_id=orders.id",
    "items.product_id=products.id",
    "orders.customer_id=customers.id",
    "questions.customer_id=customers.id",
}


@pytest.fixture(scope="module")
def model():
    return Transfer().fit(DATA)


def read(questions=QUESTIONS, flags=None, **tables):
    given = Tables(database=DATABASE | tables, questions=questions, **FLAGS | (flags or {}))
    return read_data(given, None, None)


def features(dataset):
    names = [each.text for each in dataset.graph.questions.signals]
    return pd.DataFrame(dataset.graph.nodes.x.numpy(), columns=names)


def links(dataset):
    return set(map(str, dataset.graph.schema.links))


def clocks(dataset):
    return {name: clock.name for name, clock in dataset.graph.schema.clocks.items()}


def other_future(after, seed):
    """The shop with rows changed, deleted and added after that time, and all of them shuffled."""
    random = np.random.RandomState(seed)
    customers, orders, items = (DATABASE[name].copy() for name in ("customers", "orders", "items"))
    is_later = orders.created_at > after
    orders.loc[is_later, "customer_id"] = random.randint(1, 121, is_later.sum())
    orders.loc[is_later, "created_at"] = after + DAY * random.randint(1, 50, is_later.sum())
    items.loc[items.order_id.isin(orders.id[is_later]), "stars"] = -99
    orders = orders[~is_later | (random.rand(len(orders)) < 0.5)]  # their items stay behind
    customers.loc[customers.signed_up > after, "region"] = "moon"
    new = pd.DataFrame({"id": [9001], "signed_up": [after + DAY], "region": "west"})
    more = pd.DataFrame({"id": [90001, 90002], "customer_id": [9001, 1], "created_at": after + DAY})
    bought = pd.DataFrame({"order_id": more.id, "product_id": 1, "stars": 1})
    changed = {"customers": (customers, new), "orders": (orders, more), "items": (items, bought)}
    return DATABASE | {name: pd.concat(each, ignore_index=True) for name, each in changed.items()}


def test_keys_and_times_are_found_and_printed(caplog):
    with caplog.at_level(logging.INFO, "allin_fast"):
        dataset = read()
    assert links(dataset) == KEYS and all(each in caplog.text for each in KEYS)
    assert clocks(dataset) == {"customers": "signed_up", "orders": "created_at"}
    assert "from orders" in caplog.text and "'created_at'" in caplog.text


def test_features_are_the_aggregates_of_earlier_rows():
    x, orders = features(read()), DATABASE["orders"]
    items = DATABASE["items"].merge(orders, left_on="order_id", right_on="id")
    of_items = "customers → orders → items"
    for row, (who, date, _) in QUESTIONS[::37].iterrows():
        own = orders[(orders.customer_id == who) & (orders.created_at <= date)]
        latest = items[items.order_id == own.id.iloc[-1]]
        expected = {
            "customers → orders: number of rows": len(own),
            "customers → orders: number of rows in 1 × the horizon": (
                own.created_at > date - 30 * DAY
            ).sum(),
            "customers → orders: horizons since the latest": (date - own.created_at.max()).days
            / 30,
            f"{of_items}: mean stars, over the latest 3, by the latest row": latest.stars.mean(),
            f"{of_items} → products: price, by the latest row": DATABASE["products"]
            .price[latest.product_id - 1]
            .mean(),
        }
        np.testing.assert_allclose(x.loc[row, list(expected)], list(expected.values()), rtol=1e-5)
    assert max(name.count("→") for name in x) == 3


@pytest.mark.parametrize("seed", range(4))
def test_no_later_row_changes_an_answer(model, seed):
    after = np.random.RandomState(seed).choice(QUESTIONS.date.unique()[2:-2])
    before = model.predict_proba(DATA)
    found = model.predict_proba(replace(DATA, database=other_future(pd.Timestamp(after), seed)))
    np.testing.assert_array_equal(found[is_early := QUESTIONS.date <= after], before[is_early])
    assert not np.array_equal(found, before)


def test_rows_after_the_last_question_change_nothing_in_a_fit(model):
    again = Transfer().fit(replace(DATA, database=other_future(QUESTIONS.date.max(), 0)))
    assert again.model_.trees.model_to_string() == model.model_.trees.model_to_string()


def test_the_order_of_the_rows_changes_no_feature():
    shuffled = {name: each.sample(frac=1, random_state=0) for name, each in DATABASE.items()}
    pd.testing.assert_frame_equal(features(read(**shuffled)), features(read()))


def test_it_learns_a_label_that_lies_two_links_away():
    """The label is whether the latest order had a product that gets few stars."""
    items, orders = DATABASE["items"], DATABASE["orders"]
    is_shoddy = items.product_id.map(items.groupby("product_id").stars.mean() < 3.3)
    orders = orders.assign(leaves=orders.id.map(is_shoddy.groupby(items.order_id).any()))
    asked = pd.merge_asof(
        QUESTIONS.drop(columns="leaves"),
        orders,
        left_on="date",
        right_on="created_at",
        by="customer_id",
    )
    found = Transfer().fit(replace(DATA, questions=asked[QUESTIONS.columns])).metrics_
    assert found["graph_helped"] and found["test"] > 0.9 > 0.65 > found["baselines"]["latest_label"]


def test_labels_that_are_not_known_in_time_are_not_learned():
    split = read(flags={"horizon": "30d", "label_delay": "5d"}).labels.splits[0]
    train, valid, test = (QUESTIONS.date[each.numpy()] for each in split)
    assert valid.min() - train.max() == test.min() - valid.max() == 60 * DAY


def test_files_sqlite_and_frames_give_one_model_and_it_is_stored(model, tmp_path, capsys):
    (folder := tmp_path / "shop").mkdir()
    QUESTIONS.to_csv(folder / "asked.csv", index=False)  # among the tables, where it is not one
    QUESTIONS.to_csv(folder / "more questions.csv", index=False)
    with sqlite3.connect(tmp_path / "shop ?.db") as opened:
        opened.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, signed_up, region)")
        opened.execute("CREATE TABLE orders (id, who REFERENCES customers, created_at INTEGER)")
        for name, table in DATABASE.items():
            table.to_parquet(folder / f"{name}.parquet")
            if name == "orders":
                seconds = (table.created_at - pd.Timestamp(0)).dt.total_seconds().astype(int)
                table = table.rename(columns={"customer_id": "who"}).assign(created_at=seconds)
            table.to_sql(name, opened, if_exists="append", index=False)
    opened.close()
    for database in folder, tmp_path / "shop ?.db":
        data = [
            "--database",
            str(database),
            "--questions",
            str(folder / "asked.csv"),
            "--overwrite",
        ]
        flags = [each for name, value in FLAGS.items() for each in (f"--{name}", value)]
        transfer.main([*data, *flags, "--no-baselines", "--out", run := str(tmp_path / "run")])
        predict.main([*data, "--model", run, "--out", str(tmp_path / "later")])
        table = pd.read_csv(tmp_path / "later/predictions.csv")
        assert table.customer_id.equals(QUESTIONS.customer_id)
        np.testing.assert_allclose(table.probability_yes, model.predict_proba(DATA)[:, 1], 1e-5)
    explain.main([*data, "--model", run, "--ids", "5", "--out", str(tmp_path / "why")])
    assert "orders, row" in capsys.readouterr().out
    assert Transfer.load(run).model_.used == pickle.loads(pickle.dumps(model)).model_.used


def test_explanations_name_only_rows_that_the_question_saw(model):
    found = model.explain(DATA, [300, 400], top_k=1000)
    assert found.columns.column.str.match(r"(customers|orders|items|products)[. ]").all()
    for row, own in found.neighbours.groupby("id"):
        numbers = own.neighbour.str.extract(r"^orders, row (\d+)")[0].dropna().astype(int)
        orders = DATABASE["orders"].iloc[numbers - 1]
        assert len(orders) and (orders.customer_id == QUESTIONS.customer_id[row]).all()
        assert (orders.created_at <= QUESTIONS.date[row]).all()
    # Effects are from a typical question, so two questions' sums differ as their log-odds do.
    odds = np.log(model.predict_proba(DATA)[[300, 400]]) @ [-1, 1]
    sums = found.columns.groupby("id").effect.sum() * np.where(
        found.shares.prediction == "yes", 1, -1
    )
    assert sums[300] - sums[400] == pytest.approx(odds[0] - odds[1], abs=1e-5)


def test_new_questions_may_name_a_customer_that_the_database_lacks(model):
    asked = pd.DataFrame({"customer_id": [7777, 3], "date": START + 600 * DAY})
    table = model.predict_table(Tables(database=DATABASE, questions=asked))
    assert table.customer_id.tolist() == [7777, 3] and table.probability_yes.between(0, 1).all()


def test_values_are_judged_by_their_absolute_error_and_times_may_be_numbers():
    days = {
        n: t.assign(**{c: (t[c] - START).dt.days for c in t.select_dtypes("datetime")})
        for n, t in DATABASE.items()
    }
    days["orders"] = days["orders"].rename(columns={"created_at": "day"})
    asked = QUESTIONS.assign(date=(QUESTIONS.date - START).dt.days)
    asked["leaves"] = features(read())["customers → orders: number of rows"] + 0.5
    found = (
        Transfer().fit(Tables(database=days, questions=asked, **FLAGS | {"horizon": 30})).metrics_
    )
    assert found["metric"] == "mae" and found["test"] < found["baselines"]["majority"] / 2


def test_dates_that_would_tell_the_future_do_not():
    customers, orders = DATABASE["customers"], DATABASE["orders"]
    last = customers.id.map(orders.groupby("customer_id").created_at.max())
    customers = customers.drop(columns="signed_up").assign(
        dob=START - 9000 * DAY + customers.id * DAY, last_login=last, cancelled_at=last + 40 * DAY
    )
    customers["last_order_id"] = customers.id.map(orders.groupby("customer_id").id.max())
    dataset = read(customers=customers, orders=orders.assign(shipped_at=orders.created_at + DAY))
    assert clocks(dataset) == {"orders": "created_at"} and links(dataset) == KEYS
    x = features(dataset)
    assert x["customers: horizons since dob"].notna().all() and not x.filter(like="last_").size
    assert x["customers: horizons since cancelled_at"].isna().all()


def test_a_copy_of_the_label_among_the_questions_is_left_out():
    x = features(
        read(QUESTIONS.assign(gone=QUESTIONS.leaves == "yes", noise=np.arange(len(QUESTIONS)) % 7))
    )
    assert "the question: noise" in x and not x.filter(like="gone").size


def test_a_doubtful_key_or_time_is_an_error_until_it_is_named():
    gifts = pd.DataFrame({"sender": [1, 2, 3], "bought": START, "opened": START + DAY})
    with pytest.raises(
        ValueError, match=r"--link gifts.sender=customers.id or --link gifts.sender=orders.id"
    ):
        read(gifts=gifts)
    flags = {"link": "gifts.sender=customers.id"}
    with pytest.raises(ValueError, match=r"--table-time gifts.bought or --table-time gifts.opened"):
        read(flags=flags, gifts=gifts)
    assert (
        clocks(read(flags=flags | {"table_time": "gifts.opened"}, gifts=gifts))["gifts"] == "opened"
    )
    assert "gifts" not in clocks(read(flags=flags | {"timeless": "gifts"}, gifts=gifts))
    assert links(read(flags={"ignore": "gifts"}, gifts=gifts)) == KEYS


@pytest.mark.parametrize(
    ("own", "named"),
    [
        ("CustomerID", "CustomerID"),
        ("id", "Customer"),
        ("client_no", "client_no"),
        ("id", "paying_customer_id"),
    ],
)
def test_keys_are_found_in_other_spellings(own, named):
    tables = {"customers": DATABASE["customers"].rename(columns={"id": own})}
    tables["orders"] = DATABASE["orders"].rename(columns={"customer_id": named})
    found = links(read(QUESTIONS.rename(columns={"customer_id": named}), **tables))
    assert {f"{each}.{named}=customers.{own}".lower() for each in ("orders", "questions")} < found


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 30}, "pass a length such as"),
        ({"horizon": "1m"}, "pass a length such as"),
        ({"horizon": "400d"}, "no training label is known"),
        ({"time": None, "horizon": None}, "needs --time"),
        ({"weight": "w"}, "--weight cannot be used with --database"),
        ({"link": "orders.who=customers.id"}, "no column 'who'"),
        ({"link": "items.stars=orders.customer_id"}, "is there twice"),
        ({"timeless": "nothing"}, "'nothing' cannot be --timeless"),
        ({"questions": QUESTIONS.drop(columns="customer_id")}, "--link questions.COLUMN"),
        ({"database": __file__}, "cannot be read as SQLite"),
        ({"questions": None}, "go together"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        Transfer().fit(replace(DATA, **changes))


def test_other_models_and_other_data_are_refused(model):
    with pytest.raises(ValueError, match="is for `allin-fast transfer`"):
        Trainer().fit(DATA)
    with pytest.raises(ValueError, match="fitted on a database"):
        model.predict(Tables(nodes=DATABASE["customers"]))
    with pytest.raises(ValueError, match="lacks the table 'items'"):
        model.predict(replace(DATA, database={n: t for n, t in DATABASE.items() if n != "items"}))
