"""All that a release stored still opens and predicts as it did."""

import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from allin_fast import AllIn, Transfer
from allin_fast.data.splits import parts_by_time
from releases import record

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Other processors round otherwise, and a refit carries that through its optimiser.
OPENED, REFITTED = 1e-4, 2e-3
RELEASES = "c397240", "6d95fb1"
EARLIER_DEFAULT = "--recipe paper --combine sum --projection-dim None --hidden-channels 64"
FOR_NODES = "--num-layers 2 --epochs 150 --lr 0.01 --weight-decay 5e-4 --eval-every 3 --smoothing"
FOR_NODES += " --self-training 1"
EARLIER_FOR = {
    "train-words": f"{FOR_NODES} --input-dropout 0.7 --weight-decay 5e-3 --walk-length 0",
    "train-graphs": "--num-layers 4 --dropout 0.1 --epochs 40 --lr 0.003 --anneal --batch-size 32",
}
every_release = pytest.mark.parametrize("release", RELEASES, indirect=True)
later_releases = pytest.mark.parametrize("release", RELEASES[1:], indirect=True)


@pytest.fixture(autouse=True)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / "release"))
    return request.param


def stored(names):
    """Runs a test on each of these that each release recorded."""
    cases = [(r, name) for r in RELEASES for name in names if (FIXTURES / r / name).exists()]
    return pytest.mark.parametrize(("release", "name"), cases, indirect=["release"])


def assert_same_table(actual, expected, within):
    tables = (pd.read_csv(path, dtype={"id": str}) for path in (actual, expected))
    pd.testing.assert_frame_equal(*tables, rtol=0, atol=within)


def assert_same_results(found):
    actual, expected = record.results(found), np.load("results.npz")
    assert set(actual) == set(expected)
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[name], atol=OPENED, err_msg=name)


@stored(record.MODELS)
def test_a_model_predicts_as_it_did(name):
    record.run(record.prediction_of(name), "out")
    assert_same_table("out/predictions.csv", f"{name}/predictions.csv", OPENED)


@stored([name for name in record.MODELS if name.startswith("train")])
def test_one_seed_trains_the_model_that_it_did(release, name):
    fit, data = record.MODELS[name]
    if (release, name) == ("c397240", "train-graphs"):
        fit += " --metric acc"  # two classes are now chosen on ROC-AUC, unless this is asked
    if "--recipe" not in fit:  # the changelog's steps back to the default of that release
        fit = fit.replace("train", f"train {EARLIER_DEFAULT} {EARLIER_FOR.get(name, FOR_NODES)}")
    if "--time joined" in fit:  # the changelog's step back to a split that sees the whole graph
        nodes = pd.read_csv(path := re.search(r"--nodes (\S+)", data)[1], dtype=str)
        is_labelled = nodes.plan.notna().to_numpy()
        parts = parts_by_time(pd.to_datetime(nodes.joined).astype(int).to_numpy(), is_labelled)
        nodes.assign(part=np.array(["train", "valid", "test"])[parts]).to_csv(path, index=False)
        fit = fit.replace("--time joined", "--split-column part --ignore joined")
    record.run(f"{fit} {data}", "model")
    record.run(f"predict --model model {data}", "out")
    assert_same_table("out/predictions.csv", f"{name}/predictions.csv", REFITTED)


@every_release
def test_python_opens_a_model_of_the_command():
    found = Transfer.load("transfer-tables").predict_table(record.estimator_inputs()["tables"])
    found.to_csv("found.csv", index=False)
    assert_same_table("found.csv", "transfer-tables/predictions.csv", OPENED)


@stored([name for name in record.CHECKPOINTS if "pretrain" not in name])
def test_a_checkpoint_resumes(name):
    record.run(f"{record.CHECKPOINTS[name][0]} --resume", name)
    assert_same_table(f"{name}/predictions.csv", f"{name}.csv", REFITTED)
    if (path := Path(f"{name}.json")).exists():
        now, then = (json.loads(p.read_text()) for p in (Path(name, "metrics.json"), path))
        if name == "checkpoint-transfer":  # it stopped before its baseline, which today's heads fit
            record.run(record.CHECKPOINTS[name][0], "unbroken")
            then["baselines"] = json.loads(Path("unbroken/metrics.json").read_text())["baselines"]
        assert now["baselines"] == pytest.approx(then["baselines"])
        assert now["test"] == pytest.approx(then["test"])


@later_releases
def test_the_files_for_other_programs_keep_their_contents():
    for name, line in record.OUTPUTS.items():
        record.run(line, f"new-{name}")
    now, then = ([Path(f"new-{n}" * is_new, n) for n in record.OUTPUTS] for is_new in (1, 0))
    metrics = [json.loads(paths[0].read_text()) for paths in (now, then)]
    assert set(metrics[0]) >= set(metrics[1])
    assert set(metrics[0]["settings"]) >= set(metrics[1]["settings"])
    assert metrics[0]["test"] == metrics[1]["test"]
    pd.testing.assert_frame_equal(pd.read_parquet(now[1]), pd.read_parquet(then[1]), atol=OPENED)
    for key, values in np.load(then[2]).items():
        np.testing.assert_allclose(np.load(now[2])[key], values, atol=OPENED)
    explanations = [json.loads(paths[3].read_text()) for paths in (now, then)]
    for key in explanations[1].keys() - {"format"}:
        tables = (pd.DataFrame(each[key]) for each in explanations)
        pd.testing.assert_frame_equal(*tables, atol=REFITTED)


@later_releases
def test_the_cache_is_used_and_not_rebuilt():
    (path,) = Path("cache").iterdir()
    before = path.stat().st_ino
    assert record.read_through_cache().tolist() == [[0, 1], [1, 2], [2, 0]]
    assert path.stat().st_ino == before


@later_releases
def test_later_pickles_open_and_can_be_pickled_again():
    found, expected = pickle.loads(Path("later_objects.pkl").read_bytes()), "later_results.npz"
    for each in found, pickle.loads(pickle.dumps(found)):
        for name, values in record.later_results(each).items():
            np.testing.assert_allclose(values, np.load(expected)[name], atol=OPENED, err_msg=name)


@stored(["checkpoint-pretrain"])
def test_a_checkpoint_of_pretrain_resumes(name):
    record.run(f"{record.CHECKPOINTS[name][0]} --resume", name)
    states = (AllIn.from_pretrained(n).state_dict() for n in (name, "encoder"))
    torch.testing.assert_close(*states, rtol=0, atol=REFITTED)


@every_release
def test_pickles_open_and_can_be_trained_and_pickled_again():
    found = pickle.loads(Path("objects.pkl").read_bytes())
    assert_same_results(found)
    assert_same_results(pickle.loads(pickle.dumps(found)))
    model, operators = found["model"].train(), found["prepared-model"]
    model(operators.x, operators).sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


@every_release
def test_state_dicts_load_into_fresh_modules():
    states, fresh = torch.load("state_dicts.pt"), record.modules()
    for name, module in fresh.items():
        module.eval().load_state_dict(states[name])
    assert_same_results(pickle.loads(Path("objects.pkl").read_bytes()) | fresh)
