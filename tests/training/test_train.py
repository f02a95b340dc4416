"""The train and demo commands, from flags to the files in --out."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from commands import GRAPH, MASKS
from conftest import HAS_GPU, needs_gpu, slow
from folders import write_molecules, write_ogb_nodes, write_tu, write_zinc
from sklearn.metrics import roc_auc_score

from allin_fast.ops.backends import cpu_has_bfloat16
from allin_fast.pipeline import output

# These leave the search nothing to choose, so that validation labels choose only the epoch.
ONE_CANDIDATE = "--num-layers 2 --dropout 0.3 --lr 0.001 --muon-lr 0.005 --weight-decay 0"
ONE_CANDIDATE += " --self-training 0 --structure-weight 0.3 --residual-scale 1 --no-use-labels"


@pytest.fixture
def run(command):
    return lambda flags="", **changes: command("train", f"--epochs 30 {flags}", **changes)


def test_classification(run, capsys):
    y = np.array([3, 10, 2015])[GRAPH.y]
    y[:10] = -1
    metrics, table = run("--runs 2 --seed 5", y=y)
    assert "backend: cpu" in capsys.readouterr().err
    assert metrics["metric"] == "acc" and metrics["test"] > 0.8
    assert [each["seed"] for each in metrics["runs"]] == [5, 6]
    assert metrics["valid"] == pytest.approx(np.mean([each["valid"] for each in metrics["runs"]]))
    assert table.id.tolist() == list(range(300)) and set(table.prediction) == {3, 10, 2015}
    is_right = (table.prediction == y)[table.split == "test"]
    assert len(is_right) == 58 and is_right.mean() == pytest.approx(metrics["runs"][0]["test"])


@pytest.mark.parametrize("flags", ["", slow("--use-labels --epochs 100")])
def test_regression_in_the_labels_own_units(run, flags):
    y = 2015 + 100 * GRAPH.x[:, 0].double().numpy()
    y[::11] = np.nan
    metrics, table = run(flags, y=y)
    assert metrics["metric"] == "rmse" and metrics["test"] < 50
    errors = (table.prediction - y)[table.split == "test"]
    assert np.sqrt((errors**2).mean()) == pytest.approx(metrics["test"])


@pytest.mark.slow
def test_without_masks_a_seeded_split_is_made_and_reruns_are_identical(run):
    first, again, other = (run(f"--seed {seed}", **dict.fromkeys(MASKS))[1] for seed in (1, 1, 2))
    assert first.split.value_counts().to_dict() == {"train": 180, "valid": 60, "test": 60}
    assert first.equals(again) and not first.split.equals(other.split)


def test_without_validation_or_test_labels_their_scores_are_null(run):
    metrics, _ = run(val_mask=None, test_mask=None)
    assert metrics["valid"] is metrics["test"] is None and metrics["runs"][0]["best_epoch"] == 30


def test_the_best_epoch_is_kept(run):
    y = np.where(MASKS["val_mask"], (GRAPH.y + 1) % 3, GRAPH.y)  # learning hurts validation
    flags = f"{ONE_CANDIDATE} --eval-every 1 --no-anneal --warmup 0"
    metrics, table = run(flags, y=y)
    best = metrics["runs"][0]["best_epoch"]
    assert best < 15 and table.equals(run(f"{flags} --epochs {best}", y=y)[1])


def test_flags_override_either_recipe(run):
    settings = run("--recipe paper --epochs 1 --hops 1 --operators A K")[0]["settings"]
    assert (settings["projection_dim"], settings["combine"], settings["hops"]) == (512, "concat", 1)
    assert settings["operators"] == ["A", "K"] and not settings["smoothing"]
    settings = run("--epochs 1 --hidden-channels 320 --projection-dim 512")[0]["settings"]
    assert settings["hidden_channels"] == 320 and settings["projection_dim"] == 512
    assert settings["smoothing"]


def test_labels_as_features_help_and_test_labels_change_nothing(run):
    metrics, table = run("--no-features --use-labels")
    assert metrics["test"] > 0.75
    scrambled = np.where(MASKS["test_mask"], np.arange(300) % 7, GRAPH.y)
    assert table.equals(run("--no-features --use-labels", y=scrambled)[1])


def test_a_node_never_sees_its_own_label(run):
    """With random labels and no edges, a node's own label is the only thing to learn."""
    y, edge_index = np.random.RandomState(0).randint(3, size=300), np.zeros((2, 0), int)
    table = run("--no-features --use-labels", y=y, edge_index=edge_index)[1]
    assert (table.prediction == y)[table.split == "train"].mean() < 0.5


def test_validation_labels_are_no_features(run):
    flags = f"{ONE_CANDIDATE} --no-features --use-labels --epochs 3 --no-smoothing"
    scrambled = np.where(MASKS["val_mask"], (GRAPH.y + 1) % 3, GRAPH.y)
    assert run(flags)[1].equals(run(flags, y=scrambled)[1])


@pytest.mark.slow
def test_edges_are_cleaned_unless_directed(run):
    untidy = torch.cat(
        [GRAPH.edge_index.flip(0), GRAPH.edge_index[:, :99], torch.ones(2, 1).long()], 1
    )
    y = GRAPH.x[:, 0]
    assert run(y=y)[1].equals(run(y=y, edge_index=untidy)[1])
    assert not run(y=y)[1].equals(run("--directed", y=y)[1])


def test_bags_of_words(run):
    rates = torch.where(torch.arange(400) % 3 == GRAPH.y[:, None], 0.08, 0.01)
    assert run(x=torch.rand(300, 400) < rates)[0]["test"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write", "metric", "rows"),
    [
        ("ogbn-arxiv", lambda root: write_ogb_nodes(root / "arxiv"), "acc", 200),
        ("ogbn-proteins", lambda root: write_ogb_nodes(root / "proteins", True), "rocauc", 200),
        ("ogbg-moltox21", lambda root: write_molecules(root / "tox21", 12), "rocauc", 60),
        ("ogbg-molesol", lambda root: write_molecules(root / "esol", 1), "rmse", 60),
        ("mine --epochs 5", lambda root: write_tu(root / "Mine/raw", "Mine"), "acc", 60),
        ("zinc", lambda root: write_zinc(root / "ZINC/raw"), "mae", 60),
    ],
)
def test_public_layouts(run, tmp_path, name, write, metric, rows):
    write(tmp_path)
    metrics, table = run(f"--dataset {name} --batch-size 16")
    assert metrics["metric"] == metric and len(table) == rows
    assert metrics["test"] < 0.25 if metric in ("rmse", "mae") else metrics["test"] > 0.75
    assert sys.modules.get("outdated") is None  # OGB's online version check never started


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lr 1e30", "diverged with seed 0 at epoch"),
        ("--dropout 1.5", "dropout must be"),
        ("--operators Q", "letters I, A and K"),
        ("--split 3", "has splits 0 to 0"),
        ("--no-overwrite", "--overwrite"),
        ("--device abacus", "--device abacus"),
        ("--cuda-graph", "needs the triton backend"),
        ("--precision tf32", "needs the triton backend"),
        ("--precision bf16 --backend torch", "needs the triton backend"),
        pytest.param(
            "--device cuda", "no CUDA", marks=pytest.mark.skipif(HAS_GPU, reason="has a GPU")
        ),
    ],
)
def test_a_failed_run_says_why_and_leaves_the_earlier_one(run, tmp_path, flags, message):
    run("--epochs 1")
    before = {path: path.read_bytes() for path in (tmp_path / "train").iterdir()}
    with pytest.raises(SystemExit, match=message):
        run(flags)
    assert {path: path.read_bytes() for path in (tmp_path / "train").iterdir()} == before


@pytest.mark.parametrize("flag", ["--epochs 0", "--lr -1", "--lr nan", "--runs 0", "--seed -1"])
def test_a_flag_out_of_range_is_named(run, capsys, flag):
    with pytest.raises(SystemExit):
        run(flag)
    assert f"{flag.split()[0]} must be at least" in capsys.readouterr().err


@pytest.mark.slow
def test_the_metric_chooses_the_epoch_and_is_reported(run):
    y = (GRAPH.x[:, 0] + GRAPH.x[:, 1] > 1.5).long().numpy()
    metrics, table = run("--metric rocauc", y=y)
    assert metrics["metric"] == "rocauc"
    for part in "valid", "test":
        rows = table.split == part
        assert metrics[part] == pytest.approx(roc_auc_score(y[rows], table.probability_1[rows]))
    assert run("--metric f1", y=y)[0]["metric"] == "f1" and run(y=y)[0]["metric"] == "acc"
    with pytest.raises(SystemExit, match="metric for classes"):
        run("--metric rmse")


@pytest.mark.skipif(not cpu_has_bfloat16(), reason="needs AVX-512 BF16")
def test_bfloat16_on_the_cpu(run):
    (_, exact), (metrics, table) = run(), run("--precision bf16")
    assert metrics["test"] > 0.8 and not table.equals(exact)
    assert torch.get_float32_matmul_precision() == "highest"


def test_a_failed_write_replaces_nothing(tmp_path):
    output.write(tmp_path, {"a": b"old", "b": b"old"})
    with pytest.raises(OSError):
        output.write(tmp_path, {"a": b"new", "no/such": b"new"})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "a": b"old",
        "b": b"old",
    }


@needs_gpu
@pytest.mark.parametrize("flags", ["--use-labels", "--precision bf16", "--dataset ogbg-molesol"])
def test_gpu_training(run, tmp_path, flags):
    if "ogbg" in flags:
        pytest.importorskip("ogb")
        write_molecules(tmp_path / "esol", 1)
    metrics, table = run(f"--device cuda {flags}")
    assert metrics["settings"]["backend"] == "triton"
    assert metrics["test"] < 0.25 if "ogbg" in flags else metrics["test"] > 0.8
    assert table.equals(run(f"--device cuda {flags}")[1])


@needs_gpu
@pytest.mark.parametrize("flags", ["", "--precision bf16", "--dataset ogbg-molesol --batch-size 8"])
def test_gpu_capture_changes_no_result(run, tmp_path, flags):
    write_molecules(tmp_path / "esol", 1)
    (plain, expected), (captured, table) = (
        run(f"--device cuda {flags} {capture}") for capture in ("", "--cuda-graph")
    )
    assert table.equals(expected) and captured["valid"] == plain["valid"]


@pytest.mark.slow
def test_commands_as_processes(tmp_path):
    def command(*arguments):
        options = {
            "cwd": tmp_path,
            "capture_output": True,
            "text": True,
            "stdin": subprocess.DEVNULL,
        }
        return subprocess.run([sys.executable, "-m", *arguments], **options)

    assert "test acc" in command("allin_fast", "demo", "--epochs", "3").stdout
    assert len(list(tmp_path.glob("runs/demo-*/metrics.json"))) == 1
    failed = command("allin_fast.train", "--graph", "absent.npz")
    assert failed.returncode == 1 and "absent.npz" in failed.stderr
    assert "Traceback" not in failed.stderr
