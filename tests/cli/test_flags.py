"""In every task, each flag changes the result, or is named in an error or a notice."""

from contextlib import suppress
from dataclasses import is_dataclass
from importlib import import_module
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from ratings import ratings, save

from allin_fast.data.preprocessing import Preprocessor
from allin_fast.edges import examples, features, labels, links

# These name the data, the folder and the hardware, and have tests of their own.
ELSEWHERE = {"--dataset", "--graph", "--nodes", "--edges", "--model", "--out", "--overwrite"}
ELSEWHERE |= {"--resume", "--checkpoint-every", "--device", "--backend"}
ELSEWHERE |= {"--no-trees"}  # this graph has too few labels for any
ELSEWHERE |= {"--keep"}  # no column here copies the label. test_copies.py has some that do
VALUES = {
    "--allow-new-graph": "",
    "--bipartite": "",
    "--categorical": "size",
    "--date-order": "month",
    "--decimal": ",",
    "--directed": "",
    "--edge-label": "how",
    "--edge-type": "verdict",
    "--encoder": "random",
    "--encoding": "cp1252",
    "--features": "size",
    "--finetune": "",
    "--graph-id": "group",
    "--history": "amount",
    "--id": "alias",
    "--ignore": "size",
    "--label": "group",
    "--metric": "ap",
    "--missing": "12",
    "--no-baselines": "",
    "--no-features": "",
    "--no-graph": "",
    "--pairs": "@pairs.csv",
    "--root": "elsewhere",
    "--runs": "2",
    "--seed": "1",
    "--source": "alias",
    "--sources": "@nodes.csv",
    "--split": "1",
    "--split-column": "part",
    "--target": "alias",
    "--task": "regression",
    "--text": "group",
    "--text-model": "absent",
    "--time": "time",
    "--top-k": "2",
    "--type": "size",
    "--unknown-ids": "drop",
    "--weight": "amount",
    "--database": "@",
    "--questions": "@nodes.csv",
    "--horizon": "3",
    "--label-delay": "3",
    "--link": "a.b=c.d",
    "--table-time": "a.b",
    "--timeless": "a",
    "--new-only": "",
    "--ids": "é1",
    "--preset": "best",
    "--time-limit": "5",
}
DATA = "--nodes @nodes.csv --edges @edges.csv --unknown-ids add --date-order day"
TASKS = {
    "nodes": "--label plan --weight time --encoder none",
    "links": "--task link",
    "edges": "--edge-label verdict",
}


@pytest.fixture
def outcome(command, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(examples, "_MOST_LINKS", 100)
    for module, name in (links, "_ROUNDS"), (labels, "_ROUNDS"), (features, "_FOLDS"):
        monkeypatch.setattr(module, name, 3)
    monkeypatch.setattr("allin_fast.adaptation.fitting._FINETUNE_STEPS", 2)
    random, edges, parts = (
        np.random.RandomState(0),
        ratings(400, 61),
        ["train", "train", "valid", "test"],
    )
    ids = [f"é{i}" for i in range(60)]  # the edges name one more
    edges[["source", "target"]] = edges[["source", "target"]].replace("n", "é", regex=True)
    save(edges.assign(alias=random.choice(ids, 400), part=np.resize(parts, 400)), tmp_path)
    save(pd.read_csv(tmp_path / "edges.csv").head(), tmp_path, "pairs")
    nodes = {
        "id": ids,
        "alias": random.permutation(ids),
        "size": random.choice(["1.500", "12", "30", "2.250"], 60),
        "joined": [f"{day}/{month}/2024" for day, month in random.randint(1, 13, (60, 2))],
        "group": random.choice(["north side", "south side", "north end"], 60),
        "plan": np.arange(60) % 4 // 3,
        "part": random.choice(parts, 60),
    }
    save(pd.DataFrame(nodes), tmp_path, "nodes")

    def preprocess(*arguments):
        found = original(*arguments)
        inputs.append(None if found.nodes.x is None else found.nodes.x.numpy().tobytes())
        return found

    inputs, original = [], Preprocessor.__call__  # a model may find no use for a column
    monkeypatch.setattr(Preprocessor, "__call__", preprocess)

    def run(name, flags):
        """What the model saw and wrote, or None; and the errors and warnings."""
        caplog.clear()
        inputs.clear()
        try:
            found = command(name, f"{DATA} {flags}")
        except SystemExit as error:
            return None, str(error)
        metrics, table = found if name == "transfer" else ({}, found)
        scores = [metrics.get(each) for each in ("metric", "test", "baselines")]
        warnings = [each.getMessage() for each in caplog.records if each.levelname == "WARNING"]
        page = (tmp_path / "transfer/report.html").read_text() if metrics else ""
        return (scores, table.to_csv(), list(inputs), page), " ".join(warnings)

    return run


def flags_of(command):
    def leaves(flags):
        for name, value in vars(flags).items():
            yield from leaves(value) if is_dataclass(value) else [f"--{name.replace('_', '-')}"]

    with mock.patch("tyro.cli", side_effect=SystemExit) as parser, suppress(SystemExit):
        import_module(f"allin_fast.{command}").main([])
    return set(leaves(parser.call_args.kwargs["default"]))


def passed_over(outcome, name, base):
    """The flags that left no trace."""
    expected, found = outcome(name, base)[0], []
    assert expected is not None
    for flag in sorted(flags_of(name) - ELSEWHERE):
        if flag == "--no-baselines":  # which `command` passes unless it is told not to
            result, said = outcome(name, f"{base} --baselines")
        else:
            result, said = outcome(name, f"{base} {flag} {VALUES[flag]}")
        if result == expected and flag not in said:
            found.append(flag)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_no_flag_is_passed_over(outcome, task):
    assert passed_over(outcome, "transfer", TASKS[task]) == []
    assert outcome("transfer", TASKS[task])[0]
    pairs = "--pairs @edges.csv" * (task == "links")
    unneeded = ["--allow-new-graph"] * (task == "nodes")  # it lifts a refusal, and here is none
    assert passed_over(outcome, "predict", f"--model @transfer {pairs}") == unneeded


@pytest.mark.parametrize(
    ("name", "flags", "named"),
    [
        ("transfer", "--task link --label plan", "--label"),
        ("transfer", "--task link --edge-label how", "--edge-label"),
        ("transfer", "--task link --graph-id group", "--graph-id"),
        ("transfer", "--task link --time time --finetune", "--finetune"),
        ("transfer", "--task link --no-trees", "--no-trees"),
        ("transfer", "--task link --bipartite", "--bipartite"),
        ("transfer", "--edge-label how --label plan", "--label"),
        ("transfer", "--edge-label how --finetune", "--finetune"),
        ("transfer", "--edge-label how --task multilabel", "--task multilabel"),
        ("transfer", "--label plan --history amount", "--history"),
        ("transfer", "--label plan --time time --split-column part", "--time"),
        ("transfer", "--task link --time time --label-delay 3", "--label-delay"),
        ("train", "--edge-label how", "--edge-label"),
        ("embed", "--pairs @edges.csv", "--pairs"),
        ("embed", "--edge-label how", "--edge-label"),
        ("predict", "--model @absent --sources @nodes.csv", "--sources"),
        ("predict", "--model @absent --top-k 2 --pairs @edges.csv", "--top-k"),
    ],
)
def test_a_flag_for_another_question_is_refused_by_name(outcome, name, flags, named):
    result, said = outcome(name, flags)
    assert result is None and named in said


def test_arrays_refuse_the_flags_of_tables_by_name(command):
    with pytest.raises(SystemExit, match="--time, --weight: the flags for tables need"):
        command("transfer", "--task link --weight w --time t")
