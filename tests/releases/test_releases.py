"""All that a release stored still opens and predicts as it did, and its interface still stands."""

import json
import pickle
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from allin_fast import AllIn, Transfer
from releases import record

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Other processors round otherwise, and a refit carries that through its optimiser.
OPENED, REFITTED = 1e-4, 2e-3


@pytest.fixture(params=["c397240"], autouse=True)
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / request.param, tmp_path / "release"))


def assert_same_table(actual, expected, within):
    tables = (pd.read_csv(path, dtype={"id": str}) for path in (actual, expected))
    pd.testing.assert_frame_equal(*tables, rtol=0, atol=within)


def assert_same_results(found):
    actual, expected = record.results(found), np.load("results.npz")
    assert set(actual) == set(expected)
    for name, values in actual.items():
        np.testing.assert_allclose(values, expected[name], atol=OPENED, err_msg=name)


@pytest.mark.parametrize("name", record.MODELS)
def test_a_model_predicts_as_it_did(name):
    record.run(f"predict --model {name} {record.MODELS[name][1]}", "out")
    assert_same_table("out/predictions.csv", f"{name}/predictions.csv", OPENED)


@pytest.mark.parametrize("name", [name for name in record.MODELS if name.startswith("train")])
def test_one_seed_trains_the_model_that_it_did(name):
    fit, data = record.MODELS[name]
    if name == "train-graphs":  # two classes are now chosen on ROC-AUC, unless this is asked
        fit += " --metric acc"
    record.run(f"{fit} {data}", "model")
    record.run(f"predict --model model {data}", "out")
    assert_same_table("out/predictions.csv", f"{name}/predictions.csv", REFITTED)


def test_python_opens_a_model_of_the_command():
    found = Transfer.load("transfer-tables").predict_table(record.estimator_inputs()["tables"])
    found.to_csv("found.csv", index=False)
    assert_same_table("found.csv", "transfer-tables/predictions.csv", OPENED)


def test_a_checkpoint_of_train_resumes():
    record.run(f"{record.CHECKPOINTS['checkpoint-train']} --resume", "checkpoint-train")
    assert_same_table("checkpoint-train/predictions.csv", "checkpoint-train.csv", REFITTED)


def test_a_checkpoint_of_pretrain_resumes():
    record.run(f"{record.CHECKPOINTS['checkpoint-pretrain']} --resume", "checkpoint-pretrain")
    states = (AllIn.from_pretrained(n).state_dict() for n in ("checkpoint-pretrain", "encoder"))
    torch.testing.assert_close(*states, rtol=0, atol=REFITTED)


def test_pickles_open_and_can_be_trained_and_pickled_again():
    found = pickle.loads(Path("objects.pkl").read_bytes())
    assert_same_results(found)
    assert_same_results(pickle.loads(pickle.dumps(found)))
    model, operators = found["model"].train(), found["prepared-model"]
    model(operators.x, operators).sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_state_dicts_load_into_fresh_modules():
    states, fresh = torch.load("state_dicts.pt"), record.modules()
    for name, module in fresh.items():
        module.eval().load_state_dict(states[name])
    assert_same_results(pickle.loads(Path("objects.pkl").read_bytes()) | fresh)


def test_every_argument_keeps_its_place_and_default():
    now = record.interface()["methods"]
    for method, arguments in json.loads(Path("interface.json").read_text())["methods"].items():
        # An argument that was required may gain a default.
        kept = (each.removesuffix("required") for each in arguments)
        assert all(
            any(n == k or (k[-1] == " " and n.startswith(k)) for n in now[method]) for k in kept
        ), method
        placed = [each for each in arguments if "positional" in each]
        assert now[method][: len(placed)] == placed, method
        assert not any(each.endswith("required") for each in set(now[method]) - set(arguments))


@pytest.mark.parametrize("command", record.COMMANDS)
def test_every_flag_keeps_its_default(command, capsys):
    released = json.loads(Path("interface.json").read_text())["flags"][command]
    now = record.flags_of(command)
    if now.get("--nodes") == "[]":  # it may now be repeated, and is still unset
        now["--nodes"] = "null"
    assert released.items() <= now.items()
    with pytest.raises(SystemExit):
        import_module(f"allin_fast.{command}").main(["--help"])
    assert set(released) <= set(capsys.readouterr().out.replace(",", " ").split())
