"""Stores what a release saved and predicted, for test_releases.py to open for good.

    python tests/releases/record.py tests/fixtures/COMMIT

Run it once, with that release's code on the path. An earlier release's folder lacks what was
added here after it, so entries are only ever added.
"""

import pickle
import shlex
import shutil
import sys
from contextlib import chdir, suppress
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from allin_fast import AllIn, FusedCovarianceConv, Graph, Operators, Tables, Trainer, Transfer

_TABLES = "--nodes nodes.csv --edges edges.csv"
_RICH = "--nodes members.csv --edges messages.csv"
_SMALL = "--epochs 3 --hidden-channels 5 --eval-every 1"
_PRETRAIN = "pretrain --sources sources.txt --steps 4 --projection-dim 4 --walk-length 2"
ENCODERS = {
    "encoder": _PRETRAIN,
    "encoder-paper": f"{_PRETRAIN} --architecture paper --hidden-channels 6 --num-layers 2",
}
# Each model's command, and the data that it is fitted on and then predicts.
MODELS = {
    "train-nodes": (f"train {_SMALL} --use-labels", "--graph nodes.npz"),
    "train-paper": (f"train {_SMALL} --recipe paper --projection-dim 8", "--graph nodes.npz"),
    "train-graphs": (f"train {_SMALL} --batch-size 8", "--graph graphs.npz"),
    "train-tables": (f"train {_SMALL} --label plan --weight amount", _TABLES),
    "transfer-nodes": ("transfer --directed", "--graph nodes.npz"),
    "transfer-graphs": ("transfer --encoder encoder", "--graph graphs.npz"),
    "transfer-links": ("transfer --task link", "--graph nodes.npz"),
    "transfer-tables": ("transfer --encoder encoder --finetune --label plan", _TABLES),
    "train-words": (f"train {_SMALL}", "--graph words.npz"),
    "train-shared": (f"train {_SMALL} --combine shared --scale whitened", "--graph values.npz"),
    "train-text": (f"train {_SMALL} --label plan --text about --time joined", _RICH),
    "transfer-words": ("transfer --encoder none", "--graph words.npz"),
    "transfer-values": ("transfer --encoder encoder", "--graph values.npz"),
    "transfer-text": (
        "transfer --encoder none --label plan --text about --edge-type how --time joined",
        _RICH,
    ),
    "edges-labels": ("transfer --edge-label flagged --time sent --directed", _RICH),
    "edges-links": ("transfer --task link --time sent", _RICH),
}
_PAIRS = {"edges-links": "--pairs pairs.csv"}
# Each command, and the optimiser's step or the fit before which it is stopped.
CHECKPOINTS = {
    "checkpoint-train": (f"train {_SMALL} --graph nodes.npz", 2),
    "checkpoint-pretrain": (_PRETRAIN, 2),
    "checkpoint-baseline": (f"train {_SMALL} --graph words.npz", 4),
    "checkpoint-graphs": (f"train {_SMALL} --graph graphs.npz --runs 2", 4),
    "checkpoint-transfer": ("transfer --encoder none --graph nodes.npz --runs 2", 1),
}
# The files that are for other programs to read, and a command that writes each.
OUTPUTS = {
    "metrics.json": f"train {_SMALL} --recipe paper --projection-dim 8 --graph nodes.npz",
    "predictions.parquet": f"predict --model train-tables {_TABLES}",
    "embeddings.npz": "embed --encoder encoder --graph graphs.npz",
    "explanation.json": f"explain --model train-tables {_TABLES} --ids 001 002",
}


def run(line, out):
    name, *words = shlex.split(line)
    import_module(f"allin_fast.{name}").main([*words, "--out", str(out), "--device", "cpu"])


def write_inputs():
    random, nodes = np.random.RandomState(0), 40
    y = np.arange(nodes) % 3
    source = random.randint(nodes, size=120)
    edges = np.stack([source, (source + 3 * random.randint(1, 5, 120)) % nodes])
    x = (random.randn(nodes, 3) + np.eye(3)[y]).astype(np.float32)
    weights, features = random.rand(120) + 0.5, random.randn(120, 2).astype(np.float32)
    arrays = {"edge_weight": weights, "edge_attr": features, "edge_label_index": edges[:, :9] // 2}
    np.savez("nodes.npz", edge_index=edges, x=x, y=y, **arrays)

    batch = np.repeat(np.arange(15), 3 + np.arange(15) % 4)
    first = np.flatnonzero(batch[:-1] == batch[1:])
    atoms = random.randn(len(batch), 2) + (batch % 2)[:, None]
    paths = np.stack([first, first + 1])
    np.savez("graphs.npz", edge_index=paths, x=atoms, batch=batch, y=np.arange(15) % 2)

    ids = np.array([f"{i:03}" for i in range(nodes)])
    columns = {
        "id": ids,
        "plan": np.array(["free", "plus", "pro", ""])[np.where(np.arange(nodes) < 36, y, 3)],
        "age": (40 + 10 * x[:, 0]).round(1),
        "region": np.array(["north", "süd"])[(x[:, 1] > 0.5).astype(int)],
        "joined": pd.Timestamp("2020-01-13") + pd.to_timedelta((100 * x[:, 2]).round(), "D"),
    }
    pd.DataFrame(columns).to_csv("nodes.csv", index=False)
    ends = {"source": ids[edges[0]], "target": ids[edges[1]], "amount": weights.round(2)}
    pd.DataFrame(ends).to_csv("edges.csv", index=False)
    Path("sources.txt").write_text("nodes.npz\ngraphs.npz\n")


def write_later_inputs():
    """A bag of words, values on nodes, and tables with text, times and kinds of edge."""
    random, nodes = np.random.RandomState(1), 90
    y, source = np.arange(nodes) % 3, random.randint(nodes, size=400)
    edges = np.stack([source, (source + 3 * random.randint(1, 9, 400)) % nodes])
    words = random.rand(nodes, 200) < np.where(np.arange(200) % 3 == y[:, None], 0.1, 0.02)
    np.savez_compressed("words.npz", edge_index=edges, x=words.astype(np.float32), y=y)
    x = random.randn(nodes, 2).astype(np.float32)
    np.savez_compressed("values.npz", edge_index=edges, x=x, y=3 * x[:, 0] + y)

    def days(count):
        return pd.Timestamp("2021-03-01") + pd.to_timedelta(random.randint(300, size=count), "D")

    topics = np.array(["cats dogs birds", "rain snow wind", "tea milk juice"])
    about = [" ".join(random.choice(f"{topic} the a of".split(), 8)) for topic in topics[y]]
    members = {"id": range(nodes), "plan": np.array(["free", "plus", "pro"])[y], "about": about}
    pd.DataFrame(members | {"joined": days(nodes)}).to_csv("members.csv", index=False)
    messages = {"source": edges[0], "target": edges[1], "sent": days(400)}
    messages |= {"how": random.choice(["mail", "call"], 400), "flagged": (y[source] == 0) * 1}
    pd.DataFrame(messages).to_csv("messages.csv", index=False)
    pairs = {"source": range(20), "target": range(30, 50)}
    pd.DataFrame(pairs).to_csv("pairs.csv", index=False)


def tensors(name):
    return {key: torch.from_numpy(values) for key, values in np.load(name).items()}


def modules():
    """Fresh modules of the public classes, each of which takes `module_inputs`."""
    small = {"hidden_channels": 7, "num_layers": 2, "walk_length": 2, "edge_operators": True}
    return {
        "conv": FusedCovarianceConv(3, 4, edge_dim=2, projection_dim=8, combine="sum"),
        "conv-concat": FusedCovarianceConv(-1, 9, edge_dim=2, projection_dim=2, combine="concat"),
        "model": AllIn(**small, projection_dim=8),
        "model-expected": AllIn(**small, projection_dim=None, combine="sum"),
        "pretrained": AllIn.from_pretrained(),
        "pretrained-paper": AllIn.from_pretrained("encoder-paper"),
    }


def module_inputs():
    data = tensors("nodes.npz")
    return [data["x"], data["edge_index"], data["edge_weight"], None, None, data["edge_attr"]]


def estimator_inputs():
    data, many = tensors("nodes.npz"), tensors("graphs.npz")
    graphs = [
        Data(x=many["x"], edge_index=many["edge_index"]).subgraph(many["batch"] == i)
        for i in range(15)
    ]
    graphs = [graph.update({"y": y[None]}) for graph, y in zip(graphs, many["y"], strict=True)]
    tables = Tables(nodes="nodes.csv", edges="edges.csv", label="plan")
    return {"nodes": Data(**data), "links": Data(**data), "graphs": graphs, "tables": tables}


def objects():
    x, edges, weights, _, _, features = inputs = module_inputs()
    many, found = tensors("graphs.npz"), modules()
    order = torch.randperm(len(many["batch"]))
    found["graph"] = Graph(edges, len(x), edge_weight=weights)
    found["batch"] = Graph(order.argsort()[many["edge_index"]], 66, batch=many["batch"][order])
    found["operators"] = Operators(x, found["graph"], projection_dim=8, edge_attr=features)
    for name in "model", "pretrained":
        found[f"prepared-{name}"] = found[name].prepare(x, found["graph"], edge_attr=features)
    found["model"](x, found["prepared-model"])  # training fills the operators' caches
    for module in found.values():
        if isinstance(module, torch.nn.Module):
            module.eval()(*inputs)
    for name, data in estimator_inputs().items():
        task = "link" if name == "links" else None
        found[f"transfer-{name}"] = Transfer(
            "v1" if task else "encoder", task=task, device="cpu"
        ).fit(data)
    return found | {"tables": estimator_inputs()["tables"], "unfitted": Transfer(metric="f1")}


def later_objects():
    """What c397240 could not make. Each takes the data of `later_results`."""
    small = {"epochs": 3, "hidden_channels": 5, "device": "cpu"}
    data, members = estimator_inputs(), _members()
    return {
        "shared": FusedCovarianceConv(3, 4, edge_dim=2, combine="shared").eval(),
        "trainer-nodes": Trainer(**small, use_labels=True).fit(data["nodes"]),
        "trainer-graphs": Trainer(**small).fit(data["graphs"]),
        "trainer-text": Trainer(**small).fit(members),
        "transfer-text": Transfer("none", device="cpu").fit(members),
        "transfer-edges": Transfer(device="cpu").fit(_messages()),
    }


def _members():
    return Tables(nodes="members.csv", edges="messages.csv", label="plan", text="about")


def _messages():
    return Tables(edges="messages.csv", edge_label="flagged", time="sent")


@torch.no_grad()
def later_results(found):
    data = estimator_inputs() | {"text": _members(), "edges": _messages()}
    estimators = {name: each for name, each in found.items() if name != "shared"}
    values = {n: each.predict_proba(data[n.split("-")[1]]) for n, each in estimators.items()}
    return values | {"shared": found["shared"](*module_inputs()).numpy()}


@torch.no_grad()
def results(found):
    """What a user would get from these objects."""
    inputs, operators, data = module_inputs(), found["operators"], estimator_inputs()
    x, h = inputs[0], tensors("graphs.npz")["x"].float()
    values = {name: found[name](*inputs) for name in modules()}
    values["graph"] = found["conv"](x, found["graph"], edge_attr=inputs[-1])
    values["batch"] = Operators(h, found["batch"]).covariance(h)
    values["operators"] = operators.covariance(x) + operators.edge_covariance(x, 2)
    values["redrawn"] = operators.redraw(5).covariance(operators.adjacency(x))
    for name in "model", "pretrained":
        prepared = found[f"prepared-{name}"]
        values[f"prepared-{name}"] = found[name](prepared.x, prepared)[:, :8]
    values["pretrained"] = values["pretrained"][:, :8]
    for name, each in (data | {"tables": found["tables"]}).items():
        values[f"transfer-{name}"] = found[f"transfer-{name}"].predict_proba(each)
    values["unfitted"] = found["unfitted"].transform(data["nodes"])[:, :8]
    return {name: np.asarray(value) for name, value in values.items()}


def record_checkpoint(name, line, count):
    from allin_fast.adaptation.method import Adaptation

    stopped = (Adaptation, "fit") if line.startswith("transfer") else (torch.optim.Adam, "step")
    original, calls = getattr(*stopped), iter(range(count))

    def stopping(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return original(*arguments)

    with mock.patch.object(*stopped, stopping), suppress(SystemExit):
        run(line, name)


def prediction_of(name):
    """The command that applies a stored model."""
    return f"predict --model {name} {MODELS[name][1]} {_PAIRS.get(name, '')}"


def read_through_cache():
    """Only a large table is cached, unless that limit is lifted."""
    from allin_fast.data.readers import cache, numeric_csv

    with mock.patch.object(cache, "_WORTH_CACHING", 0):
        return numeric_csv.read_numbers(Path("raw/edge.csv"), np.int32, None, Path("cache"))


def record():
    write_inputs()
    write_later_inputs()
    for name, line in ENCODERS.items():
        run(line, name)
        Path(name, "checkpoint.safetensors").unlink()
    scratch = "scratch"  # relative, as metrics.json names its folder
    for name, (line, count) in CHECKPOINTS.items():
        record_checkpoint(name, line, count)
        if not line.startswith("pretrain"):  # whose unbroken run is the encoder above
            run(line, unbroken := Path(scratch, name))
            shutil.copy(unbroken / "predictions.csv", f"{name}.csv")
            shutil.copy(unbroken / "metrics.json", f"{name}.json")
    for name, (fit, data) in MODELS.items():
        run(f"{fit} {data}", fitted := Path(scratch, name))
        Path(name).mkdir()
        shutil.copy(fitted / "model.safetensors", name)
        run(prediction_of(name), later := Path(scratch, f"{name}-later"))
        shutil.copy(later / "predictions.csv", name)
    for name, line in OUTPUTS.items():
        run(line, written := Path(scratch, name))
        shutil.copy(written / name, name)
    shutil.rmtree(scratch)
    Path("raw").mkdir()
    Path("raw/edge.csv").write_text("0,1\n1,2\n2,0\n")
    read_through_cache()
    torch.manual_seed(0)
    found = objects()
    Path("objects.pkl").write_bytes(pickle.dumps(found))
    torch.save({name: found[name].state_dict() for name in modules()}, "state_dicts.pt")
    np.savez("results.npz", **results(found))
    found = later_objects()
    Path("later_objects.pkl").write_bytes(pickle.dumps(found))
    np.savez_compressed("later_results.npz", **later_results(found))


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with chdir(sys.argv[1]):
        record()
